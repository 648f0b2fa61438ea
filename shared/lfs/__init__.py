"""Git LFS, as any site serves it."""
