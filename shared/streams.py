"""Cutting and joining streams."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from shared.tasks import in_thread
from shared.units import CHUNK

Item = TypeVar("Item")


SENDS_FILES = "geoblob.sendfile"
"""The ASGI extension with which a `FileRange` may stand for a body's bytes."""


@dataclass(frozen=True)
class FileRange:
    """Bytes of an open file."""

    descriptor: int
    start: int
    stop: int
    on_error: Callable[[], Awaitable[None]]
    """Is called if they cannot be read."""

    def __len__(self) -> int:
        return self.stop - self.start


class ByteReader:
    def __init__(self, chunks: AsyncIterable[bytes]) -> None:
        self._chunks = aiter(chunks)
        self._chunk = b""
        self._offset = 0

    async def at_end(self) -> bool:
        while self._offset == len(self._chunk):
            chunk = await anext(self._chunks, None)
            if chunk is None:
                return True
            self._chunk, self._offset = chunk, 0
        return False

    async def some(self, limit: int = CHUNK) -> bytes:
        """Up to `limit` bytes, and none only at the end."""
        if await self.at_end():
            return b""
        piece = self._chunk[self._offset : self._offset + limit]
        self._offset += len(piece)
        return piece

    async def pieces(self, size: int) -> AsyncIterator[bytes]:
        """The next `size` bytes. Raises EOFError if the stream ends sooner."""
        while size:
            piece = await self.some(size)
            if not piece:
                raise EOFError("the stream ended early")
            size -= len(piece)
            yield piece

    async def exactly(self, size: int) -> bytes:
        if self._offset + size <= len(self._chunk):
            self._offset += size
            return self._chunk[self._offset - size : self._offset]
        pieces = []
        while size:
            if await self.at_end():
                raise EOFError("the stream ended early")
            pieces.append(piece := memoryview(self._chunk)[self._offset : self._offset + size])  # a slice would copy
            self._offset += len(piece)
            size -= len(piece)
        return b"".join(pieces)

    async def line(self, limit: int) -> bytes:
        """The bytes up to and with the next line feed. Raises ValueError if there is none within `limit`."""
        line = b""
        while not line.endswith(b"\n"):
            if len(line) >= limit:
                raise ValueError("a line is too long")
            if await self.at_end():
                raise EOFError("the stream ended early")
            end = self._chunk.find(b"\n", self._offset, self._offset + limit) + 1 or len(self._chunk)
            line += await self.some(min(end - self._offset, limit - len(line)))
        return line

    async def rest(self) -> AsyncIterator[bytes]:
        while piece := await self.some():
            yield piece


async def read_all(chunks: AsyncIterable[bytes]) -> bytes:
    """A whole stream in memory. The caller has bounded its size."""
    return b"".join([chunk async for chunk in chunks])


async def coalesced(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """Join a socket's small reads, so that each trip to a thread is worth its cost."""
    held: list[bytes] = []
    size = 0
    try:
        async for chunk in chunks:
            held.append(chunk)
            size += len(chunk)
            if size >= CHUNK:
                joined, held, size = b"".join(held), [], 0
                yield joined
    except Exception:
        if size:
            yield b"".join(held)  # a transfer that resumes can use what did arrive
        raise
    if size:
        yield b"".join(held)


async def drain_in_thread(chunks: AsyncIterable[bytes], consume: Callable[[list[bytes]], None]) -> None:
    async for _ in also_in_thread(chunks, consume):
        pass


async def also_in_thread(chunks: AsyncIterable[bytes], consume: Callable[[list[bytes]], None]) -> AsyncGenerator[bytes]:
    """Pass the chunks on, and hand them to a thread a few at a time. It ends once that has consumed them all."""
    held: list[bytes] = []
    size = 0
    consuming: asyncio.Future[None] | None = None

    async def hand_over() -> None:
        nonlocal held, size, consuming
        if consuming:
            await consuming
        consuming = asyncio.ensure_future(in_thread(consume, held))
        held, size = [], 0

    try:
        async for chunk in chunks:
            held.append(chunk)
            if (size := size + len(chunk)) >= 2 * CHUNK:
                await hand_over()
            yield chunk
    finally:
        await hand_over()  # also after a break: a transfer that resumes can use what did arrive
        assert consuming
        await consuming


def bounded(
    items: Iterable[Item], size_of: Callable[[Item], int], limit: int, most: int | None = None
) -> Iterator[list[Item]]:
    """Groups that end as soon as they reach `limit` bytes, or `most` items."""
    group: list[Item] = []
    size = 0
    for item in items:
        group.append(item)
        if (size := size + size_of(item)) >= limit or len(group) == most:
            yield group
            group, size = [], 0
    if group:
        yield group
