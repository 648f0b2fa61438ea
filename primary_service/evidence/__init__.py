"""The primary's part in giving evidence: audits, webhooks, and noticing what is worth a warning."""
