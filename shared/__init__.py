"""A site without a role: everything that both services use."""

VERSION = "0.2.0"
"""That of pyproject.toml. Reading the package's metadata for it would slow the start of every command."""
