"""Backups of a site's database: their format, where they are kept, and their schedule."""
