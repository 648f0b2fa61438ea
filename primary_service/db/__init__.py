"""The primary's queries."""
