"""Computing a stream's digests in one pass."""

import hashlib
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Collection, Iterable
from contextlib import AsyncExitStack, aclosing
from functools import partial
from typing import Protocol

from awscrt import checksums

from shared.streams import also_in_thread

_CRCS = {"crc32": (checksums.crc32, 4), "crc32c": (checksums.crc32c, 4), "crc64nvme": (checksums.crc64nvme, 8)}


class _Digest(Protocol):
    def update(self, data: bytes, /) -> None: ...

    def hexdigest(self) -> str: ...


class _Crc:
    def __init__(self, compute: Callable[[bytes, int], int], size: int) -> None:
        self._compute, self._size, self._value = compute, size, 0

    def update(self, data: bytes, /) -> None:
        self._value = self._compute(data, self._value)

    def hexdigest(self) -> str:
        return self._value.to_bytes(self._size).hex()


class Hasher:
    """Algorithms go by hashlib's names, or are `crc32`, `crc32c` or `crc64nvme`."""

    def __init__(self, algorithms: Iterable[str]) -> None:
        self.size = 0
        self._digests: dict[str, _Digest] = {
            name: _Crc(*_CRCS[name]) if name in _CRCS else hashlib.new(name, usedforsecurity=False)
            for name in algorithms
        }

    def update(self, content: bytes) -> None:
        self.size += len(content)
        _update(self._digests.values(), [content])

    async def passing(self, chunks: AsyncIterable[bytes]) -> AsyncGenerator[bytes]:
        """Pass the chunks on, and hash them in threads. MD5 has one to itself: it takes as long as all the others."""
        async with AsyncExitStack() as stages:
            for is_md5 in (False, True):
                if digests := [digest for name, digest in self._digests.items() if (name == "md5") == is_md5]:
                    chunks = await stages.enter_async_context(
                        aclosing(also_in_thread(chunks, partial(_update, digests)))
                    )
            async for chunk in chunks:
                self.size += len(chunk)
                yield chunk

    def hexdigests(self) -> dict[str, str]:
        return {name: digest.hexdigest() for name, digest in self._digests.items()}


async def digests_of(chunks: AsyncIterable[bytes], algorithms: Iterable[str]) -> dict[str, str]:
    async for _ in (hasher := Hasher(algorithms)).passing(chunks):
        pass
    return hasher.hexdigests()


def _update(digests: Collection[_Digest], pieces: list[bytes]) -> None:
    for piece in pieces:
        for digest in digests:
            digest.update(piece)
