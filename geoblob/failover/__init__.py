"""Changing a site's role, and the primary that it follows."""
