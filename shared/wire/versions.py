"""A key's past, as the API shows it."""

from enum import StrEnum
from operator import not_

from pydantic import AwareDatetime, Field

from shared.wire.blobs import Blob
from shared.wire.locks import Lock


class VersionedBlob(Lock, Blob):
    versioned: bool = Field(default=False, description="If not, its version id in S3 is `null`.")


class VersionState(StrEnum):
    LIVE = "live"
    VERSION = "version"
    TRASH = "trash"


class Version(Lock, Blob):
    state: VersionState
    live_since: AwareDatetime = Field(description="When it last got its key, by an upload or a restore.")
    deleted_at: AwareDatetime | None = Field(description="When it lost its key.")
    deleted_by: str | None = Field(description="Who replaced or deleted it.")
    replaced: bool = Field(description="Whether it lost its key to another blob.")


class PastBlob(Blob):
    """A blob that was live at some time."""

    missing: bool = Field(default=False, exclude_if=not_, description="This site no longer has its bytes.")
