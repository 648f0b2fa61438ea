"""Many blobs in one body: frames come down from the primary, and offers go up to it."""

import struct
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from enum import IntEnum
from typing import NamedTuple
from uuid import UUID

from shared.streams import ByteReader
from shared.tasks import in_thread
from shared.units import CHUNK
from shared.wire.contents import FRAME_HEADER, frames_in
from shared.wire.packing import pack, packs_well, unpack
from shared.wire.replication import SMALL_BLOB, Offer

MEDIA_TYPE = "application/vnd.geoblob.frames"
_LENGTH = struct.Struct("!I")


class Answer(IntEnum):
    CONTENT = 0
    DELETED = 1
    """The blob was deleted; its tombstone is in the feed."""
    LOST = 2
    """The primary has no good copy."""
    UNKNOWN = 3
    PACKED = 4
    """The bytes are whole frames, compressed. The id means nothing."""


class Frame(NamedTuple):
    """An id, an answer and a length, and then that many bytes."""

    id: UUID
    answer: Answer
    content: bytes = b""


def encode_frames(frames: Iterable[tuple[UUID, Answer, bytes]]) -> bytes:
    pieces: list[bytes] = []
    for id, answer, content in frames:
        pieces += (FRAME_HEADER.pack(id.bytes, answer, len(content)), content)
    return b"".join(pieces)


async def packed(frames: bytes) -> bytes:
    """Whole frames as one that is compressed, if that makes them smaller."""
    if packs_well(frames) and len(smaller := await in_thread(pack, frames)) <= min(SMALL_BLOB, len(frames)):
        return encode_frames([(UUID(int=0), Answer.PACKED, smaller)])
    return frames


async def decode_frames(chunks: AsyncIterable[bytes]) -> AsyncIterator[Frame]:
    """Each frame of a body. Raises ValueError on anything else, and EOFError on one that is cut off."""
    reader = ByteReader(chunks)
    while not await reader.at_end():
        id, answer, size = FRAME_HEADER.unpack(await reader.exactly(FRAME_HEADER.size))
        if size > SMALL_BLOB:
            raise ValueError(f"a frame claims {size} bytes")
        content = await reader.exactly(size)
        if answer == Answer.PACKED:
            for id, answer, unpacked in frames_in(await in_thread(unpack, content)):
                yield Frame(UUID(bytes=id), Answer(answer), unpacked)
        else:
            yield Frame(UUID(bytes=id), Answer(answer), content)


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
