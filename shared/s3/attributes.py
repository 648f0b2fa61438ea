"""What S3 records of a blob besides its content type and metadata. Every site stores it, so it is a format."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from shared.s3.checksums import Checksum
from shared.wire.blobs import Blob


class Attributes(BaseModel):
    etag: str | None = None
    checksum: Checksum | None = None
    """The one that the writer chose."""
    headers: dict[str, str] = {}
    tags: dict[str, str] = {}
    parts: list[tuple[int, str | None]] = []
    """The size of each, and its checksum if the whole has one."""
    upload_id: str | None = None
    """The multipart upload that made the blob, by which a repeated completion is known."""
    copy_of: str | None = None
    """The id of the blob that it was copied from. A secondary lets such a copy share its twin's file."""
    file: dict[str, Any] | None = None
    """What `push` recorded, which a copy keeps along with the metadata."""

    @classmethod
    def of(cls, blob: Blob) -> "Attributes":
        return cls.model_validate(blob.attributes)

    def stored(self, **changes: Any) -> Mapping[str, Any]:
        return self.model_copy(update=changes).model_dump(mode="json", exclude_defaults=True)


def etag_for(recorded: str | None, sha256: str) -> str:
    """The recorded ETag, or one made of the SHA-256. Its suffix keeps clients from taking it for an MD5."""
    return recorded or f"{sha256[:32]}-1"


def etag_of(blob: Blob) -> str:
    return etag_for(blob.attributes.get("etag"), blob.sha256)


def checksum_of(blob: Blob) -> Checksum:
    return Attributes.of(blob).checksum or Checksum.among({"sha256": blob.sha256}, "sha256")


def quoted(etag: str) -> str:
    return f'"{etag}"'
