"""The S3 door: signatures, bodies, and the operations that any site answers from its own copies."""
