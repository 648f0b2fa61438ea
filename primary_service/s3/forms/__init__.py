"""Uploads from a browser's form."""
