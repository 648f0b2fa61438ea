"""Changing a site's role. It is here because it takes both services."""
