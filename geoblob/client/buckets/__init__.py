"""`push` from and `pull` into a bucket of any S3 server."""
