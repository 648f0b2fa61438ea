"""`push --watch`: pushing each change of a folder as it happens."""
