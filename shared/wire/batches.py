"""A batch: the body in which the client uploads blobs of any size and key, with all that describes them.

Each blob is a prelude, its `Head` as JSON, its bytes, and their SHA-256. The prelude has the lengths of the head and of
the bytes, and a CRC-32 of those and the head.
"""

import struct
import zlib
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator
from pydantic_core import to_json

from shared.units import clamp_microseconds
from shared.wire.blobs import DEFAULT_CONTENT_TYPE, RequestBody, Sha256
from shared.wire.files import FileInfo
from shared.wire.headers import LONGEST_STORED_HEADERS, MOST_TAGS, STORED_HEADERS, can_be_header, can_be_tag
from shared.wire.model import Model
from shared.wire.replication import BATCH_COUNT

PRELUDE = struct.Struct("!IQI")
DIGEST_SIZE = 32

_LENGTHS = struct.Struct("!IQ")


class GivenAttributes(Model):
    """The attributes that a writer may choose."""

    file: FileInfo | None = None
    headers: dict[str, str] | None = None
    tags: dict[str, str] | None = Field(default=None, max_length=MOST_TAGS)
    source_etag: str | None = Field(default=None, pattern="^[ -~]{1,255}$")

    @model_validator(mode="after")
    def _as_s3_would_take_them(self) -> Self:
        if headers := self.headers:
            is_short = sum(map(len, headers.values())) <= LONGEST_STORED_HEADERS
            if not (
                is_short and all(name in STORED_HEADERS and can_be_header(name, headers[name]) for name in headers)
            ):
                raise ValueError(f"the headers must be short lines of text, among {', '.join(STORED_HEADERS)}")
        if self.tags and not all(map(can_be_tag, self.tags, self.tags.values())):
            raise ValueError("a tag is too long, or is not printable")
        return self


class Head(Model):
    key: str
    content_type: str = Field(default=DEFAULT_CONTENT_TYPE, pattern="^[ -~]{1,255}$")
    metadata: dict[str, str] | None = None
    modified: Annotated[int, AfterValidator(clamp_microseconds)] | None = None
    """In microseconds since 1970."""
    attributes: GivenAttributes | None = None
    held: Sha256 | None = None
    """In place of bytes, the checksum of some that the site holds and the token may read."""


class Checksums(RequestBody):
    sha256s: list[Sha256] = Field(max_length=BATCH_COUNT, fail_fast=True)


class Refusal(Model):
    index: int = Field(description="The blob's place in the batch, from 0.")
    code: str
    detail: str


class BatchResult(Model):
    stored: int = Field(description="How many are now durable blobs.")
    refused: list[Refusal] = Field(default=[])


def encode_head(size: int, **fields: Any) -> bytes:
    """What goes before a blob's bytes. The fields are a `Head`'s, and the primary checks them."""
    head = to_json(fields)
    return PRELUDE.pack(len(head), size, crc_of(head, size)) + head


def crc_of(head: bytes, size: int) -> int:
    return zlib.crc32(head, zlib.crc32(_LENGTHS.pack(len(head), size)))
