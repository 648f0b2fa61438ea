"""What every site does to give evidence: reading events, and its part in an audit or a reverify."""
