"""What to tell someone whose own files lie in a store. The log, the commands and the dashboard all say it."""

NOT_BLOBS = (
    "Files that you put in the store yourself are not blobs: they are not served or replicated. To bring them in, "
    "move them out of the store's folder and run `geoblob adopt FOLDER TYPE`. From a bucket, `rclone copy` them to a "
    "folder and run `geoblob push FOLDER TYPE`."
)
