"""The secondary's queries."""
