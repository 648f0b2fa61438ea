"""Writing blobs into a user's folder, for `pull` and `export`."""
