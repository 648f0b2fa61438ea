"""The conditions of reads, copies and writes. S3 takes an ETag with or without its quotes."""

from collections.abc import Mapping
from datetime import datetime

from shared.db.catalog import StoredBlob
from shared.s3.attributes import etag_of
from shared.s3.errors import S3Error
from shared.web.conditions import http_date


def names(etags: str, blob: StoredBlob) -> bool:
    return not {"*", etag_of(blob)}.isdisjoint(etag.strip().removeprefix("W/").strip('"') for etag in etags.split(","))


def require_as_known(headers: Mapping[str, str], blob: StoredBlob, prefix: str = "") -> None:
    """Raise unless If-Match or, without it, If-Unmodified-Since holds."""
    if (etags := headers.get(f"{prefix}if-match")) is not None:
        if not names(etags, blob):
            raise S3Error("PreconditionFailed", f"The object does not have the ETag that {prefix}if-match names.")
    elif (since := http_date(headers.get(f"{prefix}if-unmodified-since"))) and _is_later(blob, since):
        raise S3Error("PreconditionFailed", f"The object has changed after {prefix}if-unmodified-since.")


def is_unchanged(headers: Mapping[str, str], blob: StoredBlob, prefix: str = "") -> bool:
    """Whether If-None-Match or, without it, If-Modified-Since says that the caller has this blob."""
    if (etags := headers.get(f"{prefix}if-none-match")) is not None:
        return names(etags, blob)
    since = http_date(headers.get(f"{prefix}if-modified-since"))
    return since is not None and not _is_later(blob, since)


def _is_later(blob: StoredBlob, time: datetime) -> bool:
    return blob.changed_at.replace(microsecond=0) > time
