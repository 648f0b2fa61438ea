"""Where Git LFS's file locks are among the blobs."""

LOCKS = "lfs_lock"
"""Their type, which is made with the first one. It is apart so that no setting of the objects' type applies."""
LOCKS_FOLDER = ".locks"
"""The part of a lock's key between its repository and its id."""
