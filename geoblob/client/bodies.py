"""Request bodies in the forms that let a primary check them before it stores anything."""

import hashlib
import io
import os
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import BinaryIO, Self, cast

from geoblob.client.chunks import hashed
from shared.units import CHUNK
from shared.wire.errors import GeoblobError
from shared.wire.tar_headers import decode_header

Content = bytes | BinaryIO | Iterable[bytes]
Reread = Callable[[], Iterable[bytes]]
"""Provides the same content from its start, as often as it is called."""

_GZIP = 31  # zlib's name for that container


@dataclass(frozen=True)
class Measured:
    """Content whose size and SHA-256 are known before it is sent, and which can be sent again."""

    size: int
    sha256: str
    chunks: Reread

    @classmethod
    def of(cls, read: Reread) -> Self:
        digest = hashlib.sha256()
        size = sum(map(len, hashed(read(), digest)))
        return cls(size, digest.hexdigest(), read)

    def __iter__(self) -> Iterator[bytes]:
        """Exactly `size` bytes, also of a file that has grown since."""
        left, chunks = self.size, iter(self.chunks())
        while left:
            if (chunk := next(chunks, None)) is None:
                raise GeoblobError("digest_mismatch", "The file shrank while it was being sent, and was not stored.")
            yield (piece := chunk[:left])
            left -= len(piece)


@dataclass(frozen=True)
class Repeatable:
    """Content of unknown size which can be sent again."""

    chunks: Reread

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.chunks())


def chunks_of(content: Content) -> Iterator[bytes]:
    if isinstance(content, bytes):
        return iter([content])
    return iter(partial(content.read, CHUNK), b"") if hasattr(content, "read") else iter(content)


def rereader(content: Content) -> Reread | None:
    """A way to read bytes or a real file again. Other readers may call themselves seekable and fail to rewind."""
    if isinstance(content, bytes):
        return partial(chunks_of, content)
    file = cast(BinaryIO, content)
    raw = getattr(file, "raw", file)
    # Pipes, devices and the ever-changing files of /proc all have the size 0.
    if isinstance(raw, io.BytesIO) or (
        isinstance(raw, io.FileIO) and file.seekable() and os.fstat(raw.fileno()).st_size
    ):
        return partial(_chunks_from, file, file.tell())
    return None


def _chunks_from(file: BinaryIO, start: int) -> Iterator[bytes]:
    file.seek(start)
    return chunks_of(file)


def with_digest_at_the_end(chunks: Iterable[bytes], digest: "hashlib._Hash") -> Iterator[bytes]:
    yield from hashed(chunks, digest)
    yield digest.digest()


@contextmanager
def spooled(chunks: Iterable[bytes]) -> Iterator[Reread]:
    """Write the chunks to a temporary file, from which they can be read again."""
    with tempfile.TemporaryFile() as file:
        file.writelines(chunks)
        yield partial(_chunks_from, file, 0)


def with_checksum(archive: Iterable[bytes]) -> Iterator[bytes]:
    """A plain tar archive in gzip's container, not compressed. Other archives have their own checksums.

    A primary checks that CRC, which also covers the members' names and times, before it stores a member.
    """
    chunks, start = iter(archive), b""
    while len(start) < tarfile.BLOCKSIZE and (chunk := next(chunks, None)) is not None:
        start += chunk
    if not _is_plain(start[: tarfile.BLOCKSIZE].ljust(tarfile.BLOCKSIZE, b"\0")):
        yield from chain([start], chunks)
        return
    container = zlib.compressobj(level=0, wbits=_GZIP)
    for chunk in chain([start], chunks):
        whole = memoryview(chunk)
        yield from (container.compress(whole[offset : offset + CHUNK]) for offset in range(0, len(whole), CHUNK))
    yield container.flush()


def _is_plain(first_block: bytes) -> bool:
    try:
        decode_header(first_block)
    except ValueError:  # it is compressed
        return False
    return True
