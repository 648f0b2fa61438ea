"""A blob, as the API shows it."""

import mimetypes
import re
from datetime import UTC, datetime
from enum import StrEnum
from functools import cache
from typing import Annotated, Any, Generic, TypeVar
from uuid import UUID

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    model_validator,
)

from shared.wire.keys import TypeRef
from shared.wire.model import Model

DEFAULT_CONTENT_TYPE = "application/octet-stream"
METADATA_HEADER_PREFIX = "geoblob-meta-"
METADATA_WISH_HEADER = "geoblob-metadata"
MODIFIED_AT_HEADER = "geoblob-modified-at"
REQUEST_ID_HEADER = "geoblob-request-id"
PAX_SHA256 = "GEOBLOB.sha256"
MAX_PAGE = 10_000
MAX_KEYS = 1_000_000
MOST_NAMED = 1000
"""How many of the blobs that it counts an answer also names."""
WAIT_TIMEOUT = 30
LONGEST_WAIT = 3600

Sha256 = Annotated[
    str, Field(pattern="^[0-9a-f]{64}$", examples=["5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03"])
]
Item = TypeVar("Item")


_ESCAPES = str.maketrans({"\\": "\\\\", "\n": "\\n", "\r": "\\r"})


@cache
def _content_types() -> dict[str, str]:
    """Python's own table, not the machine's. Making it reads the machine's too, which would slow every command."""
    return mimetypes.MimeTypes().types_map[True]


def guess_content_type(key: str) -> str:
    return _content_types().get(key[key.rfind(".") :].lower(), DEFAULT_CONTENT_TYPE)


def manifest_line(sha256: str, name: str) -> str:
    """A blob's line, as `sha256sum` writes it."""
    if "\\" in name or "\n" in name or "\r" in name:
        return f"\\{sha256}  {name.translate(_ESCAPES)}\n"
    return f"{sha256}  {'./-' if name == '-' else name}\n"  # a bare dash would mean standard input


def _not_a_small_number(time: object) -> object:
    """Nobody means 90 or 20260131 as seconds after 1970. Unix times since 2001 pass, and so does 0."""
    if re.fullmatch(r"[-+]?[1-9]\d{0,8}(\.\d*)?", str(time).strip()):
        raise ValueError(f"{time} would be a time long ago. Expected an RFC 3339 time, such as 2030-01-31T12:00:00Z")
    return time


def _within_calendar(time: datetime) -> datetime:
    if not 1 < time.year < 9999:  # the first and last year can overflow on the way to UTC
        raise ValueError("the year is out of range")
    return time.astimezone(UTC)  # PostgreSQL takes no offset of 16 hours or more


Instant = Annotated[AwareDatetime, AfterValidator(_within_calendar)]
"""A time that a caller sends."""
SiteTime = Annotated[Instant, BeforeValidator(_not_a_small_number)]
"""One in a site's own life, where a file's may well be from 1970."""


# The database stores each state as its index in these two enums, so their order is a stored format.
class VerificationState(StrEnum):
    PENDING = "pending"
    STARTED = "started"
    SUCCEEDED = "succeeded"
    FAILED = "failed"


class SyncState(StrEnum):
    PENDING = "pending"
    STARTED = "started"
    SYNCED = "synced"
    FAILED = "failed"


class Blob(Model):
    id: UUID
    type: str = Field(examples=["job_artifact"])
    key: str = Field(examples=["build-17/report.txt"])
    size: int = Field(ge=0, examples=[6])
    sha256: Sha256
    content_type: str = Field(examples=["text/plain"])
    metadata: dict[str, str] = Field(examples=[{"commit": "9fceb02"}])
    attributes: dict[str, Any] = Field(
        default_factory=dict, description="What S3 recorded, such as the ETag and tags.", examples=[{}]
    )
    modified_at: AwareDatetime | None = Field(description="The source file's modification time, if it was sent.")
    created_at: AwareDatetime
    created_by: str = Field(description="The name of the token that wrote it.", examples=["admin"])


class Checksum(Blob):
    """A blob with what this site knows of its own copy."""

    verification_state: VerificationState
    verification_started_at: AwareDatetime | None
    verified_at: AwareDatetime | None
    verification_retry_at: AwareDatetime | None
    verification_retry_count: int
    verification_checksum: Sha256 | None = Field(description="What was last read here.")
    verification_failure: str | None


class RegistryEntry(Checksum):
    """A blob with all that a secondary tracks."""

    wanted: bool = Field(description="False while a filter or its type's switch excludes it.")
    state: SyncState
    retry_count: int
    retry_at: AwareDatetime | None
    last_synced_at: AwareDatetime | None
    last_sync_failure: str | None
    checksum_mismatch: bool
    verification_checksum_mismatched: Sha256 | None = Field(description="On a mismatch, the primary's checksum.")


class Page(Model, Generic[Item]):
    items: list[Item]
    next_cursor: str | None = Field(default=None, description="Pass it as `cursor` for the next page.")


InventoryEntry = Annotated[
    tuple[str, int, int | None, str, bool],
    # Several tools cannot read the schema of a tuple.
    WithJsonSchema({"type": "array", "items": {}, "minItems": 5, "examples": [["a.txt", 6, None, "5891…", True]]}),
]
"""A live blob in brief: its key, size, modification time in microseconds, SHA-256, and whether its copy is sound."""


class Skipped(Model):
    name: str = Field(examples=["latest"])
    reason: str = Field(examples=["It is a symbolic link."])


class ArchiveResult(Model):
    stored: int = Field(default=0, description="Members that are now durable blobs.")
    bytes: int = 0
    skipped_count: int = 0
    skipped: list[Skipped] = Field(default=[], description="The first 2,000 members that were left out.")


class RequestBody(Model):
    """A mistyped field must not pass for a missing one: it could widen a delete."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _fields_as_meant(cls, given: Any) -> Any:
        """Stop at the first unknown field, of which there may be thousands, and never take `true` for 1."""
        for name, value in given.items() if isinstance(given, dict) else ():
            if name not in cls.model_fields:
                raise ValueError(f"there is no field {name[:80]!r}; the fields are {', '.join(cls.model_fields)}")
            if isinstance(value, bool) and cls.model_fields[name].annotation is not bool:
                raise ValueError(f"{name} cannot be true or false")
        return given


class TrashRequest(RequestBody):
    model_config = ConfigDict(json_schema_extra={"examples": [{"type": "job_artifact", "prefix": "build-17"}]})

    type: TypeRef
    prefix: str | None = Field(default=None, description="The empty prefix means the whole type.")
    keys: Annotated[list[str], Field(max_length=MAX_KEYS, fail_fast=True)] | None = None


class Affected(Model):
    count: int = Field(description="How many blobs the request applied to.")


class WaitRequest(RequestBody):
    type: TypeRef
    keys: list[str] = Field(max_length=MAX_PAGE, fail_fast=True)
    secondaries: int = Field(default=1, ge=0, le=1000)
    timeout: float = Field(default=WAIT_TIMEOUT, ge=0, le=LONGEST_WAIT, description="In seconds.")
