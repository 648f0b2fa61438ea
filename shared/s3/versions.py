"""Version ids."""

from uuid import UUID

from shared.db.history import NULL_VERSION
from shared.s3.errors import S3Error
from shared.wire.versions import VersionedBlob

VERSION_HEADER = "x-amz-version-id"


def version_in(text: str | None) -> UUID | str | None:
    if not text or text == NULL_VERSION:
        return text or None
    try:
        return UUID(text)
    except ValueError:
        raise no_such_version() from None


def no_such_version() -> S3Error:
    return S3Error("NoSuchVersion", "The key has no such version.")


def version_id(blob: VersionedBlob) -> str:
    return str(blob.id) if blob.versioned else NULL_VERSION


def version_header(blob: VersionedBlob, name: str = VERSION_HEADER) -> dict[str, str]:
    """The header with the blob's version id. Empty for a blob that was written without versioning."""
    return {name: str(blob.id)} if blob.versioned else {}


def marker_headers(marker: VersionedBlob) -> dict[str, str]:
    return {"x-amz-delete-marker": "true", VERSION_HEADER: version_id(marker)}
