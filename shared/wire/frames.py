"""Many blobs in one body: frames come down from the primary, and offers go up to it."""

import struct
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from enum import IntEnum
from typing import NamedTuple
from uuid import UUID

from pydantic import Field

from shared.streams import CHUNK, ByteReader
from shared.wire.blobs import RequestBody
from shared.wire.keys import TypeRef
from shared.wire.replication import BATCH_COUNT, SMALL_BLOB, Offer

MEDIA_TYPE = "application/vnd.geoblob.frames"
_HEADER = struct.Struct("!16sBI")
_LENGTH = struct.Struct("!I")


class ContentsRequest(RequestBody):
    type: TypeRef = Field(examples=["job_artifact"])
    ids: list[UUID] = Field(max_length=BATCH_COUNT, fail_fast=True)


class Answer(IntEnum):
    CONTENT = 0
    DELETED = 1
    """The blob was deleted; its tombstone is in the feed."""
    LOST = 2
    """The primary has no good copy."""
    UNKNOWN = 3


class Frame(NamedTuple):
    """An id, an answer and a length, and then that many bytes."""

    id: UUID
    answer: Answer
    content: bytes = b""


def encode_frames(frames: Iterable[tuple[UUID, Answer, bytes]]) -> bytes:
    pieces: list[bytes] = []
    for id, answer, content in frames:
        pieces += (_HEADER.pack(id.bytes, answer, len(content)), content)
    return b"".join(pieces)


async def decode_frames(chunks: AsyncIterable[bytes]) -> AsyncIterator[Frame]:
    """Each frame of a body. Raises ValueError on anything else, and EOFError on one that is cut off."""
    reader = ByteReader(chunks)
    while not await reader.at_end():
        id, answer, size = _HEADER.unpack(await reader.exactly(_HEADER.size))
        if size > SMALL_BLOB:
            raise ValueError(f"a frame claims {size} bytes")
        yield Frame(UUID(bytes=id), Answer(answer), await reader.exactly(size))


def contents_in(body: bytes) -> dict[UUID, bytes]:
    """The content of each frame in a body that is in memory. The caller checks it, so one that is cut off will do."""
    contents, start = {}, 0
    while (end_of_header := start + _HEADER.size) <= len(body):
        id, _, size = _HEADER.unpack_from(body, start)
        contents[UUID(bytes=id)] = body[end_of_header : (start := end_of_header + size)]
    return contents


def encode_offer(blob: Offer) -> bytes:
    """What goes before each blob's bytes when a secondary uploads copies: a length, and that much JSON."""
    description = blob.model_dump_json().encode()
    return _LENGTH.pack(len(description)) + description


async def decode_offers(chunks: AsyncIterable[bytes]) -> AsyncIterator[tuple[Offer, AsyncIterator[bytes]]]:
    """Each offer with its bytes, which must be read to their end. Raises as `decode_frames` does."""
    reader = ByteReader(chunks)
    while not await reader.at_end():
        (length,) = _LENGTH.unpack(await reader.exactly(_LENGTH.size))
        if length > CHUNK:
            raise ValueError(f"a description claims {length} bytes")
        offer = Offer.model_validate_json(await reader.exactly(length))
        yield offer, reader.pieces(offer.size)
