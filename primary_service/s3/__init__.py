"""The S3 operations that only a primary performs."""
