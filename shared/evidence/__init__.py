"""What every site does to give evidence: reading events, its part in an audit, and its warnings."""
