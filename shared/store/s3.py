"""A store in an S3 bucket: one object per blob."""

import ctypes
import hashlib
import platform
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar
from uuid import UUID

from shared.settings import Settings
from shared.store.base import FileError, FileMissing, Marker
from shared.store.bucket import S3_ERRORS, Bucket
from shared.store.layout import MARKER, name_at, path_of
from shared.store.s3_drafts import REQUESTS_AT_ONCE, S3Drafts
from shared.streams import CHUNK
from shared.tasks import concurrently, in_thread
from shared.wire.replication import SMALL_BLOB

if TYPE_CHECKING:
    from obstore import GetOptions

Item = TypeVar("Item")
Result = TypeVar("Result")

# For how many seconds the last look at the marker will do.
_WHEN_ASKED = 90  # longer than the pause between an idle site's own looks
_BEFORE_WORK = 5
_M_ARENA_MAX = -8


class S3Store:
    group_bytes = 4 * CHUNK
    metered = True

    def __init__(self, settings: Settings, owner: UUID) -> None:
        _share_one_heap()
        self._bucket = Bucket(settings, owner)
        self._client = self._bucket.client

    async def read_marker(self) -> Marker | None:
        return await self._bucket.read_marker()

    async def write_marker(self, marker: Marker, *, update: bool = False) -> None:
        """A bucket cannot be swapped under its name, as a mount can."""
        await self._bucket.write_marker(marker)

    async def check(self) -> None:
        await self._bucket.check(_WHEN_ASKED)

    async def close(self) -> None:
        pass

    @asynccontextmanager
    async def drafts(self) -> AsyncIterator[S3Drafts]:
        await self._bucket.check(_BEFORE_WORK)
        drafts = S3Drafts(self._bucket, self.read)
        try:
            yield drafts
        finally:
            await drafts.end()

    async def read(self, name: str, start: int = 0, stop: int | None = None) -> AsyncGenerator[bytes]:
        async def first_answer() -> AsyncIterator[bytes] | None:
            if stop == start:  # S3 has no empty range
                await self._client.head_async(path_of(name))
                return None
            options: GetOptions = {"range": (start, stop)} if stop else {"range": {"offset": start}} if start else {}
            return (await self._client.get_async(path_of(name), options=options)).stream(CHUNK)

        if chunks := await self._bucket.blaming_the_file(first_answer):
            try:
                async for chunk in chunks:
                    yield bytes(chunk)
            except S3_ERRORS as error:
                raise await self._bucket.file_error(error) from None

    async def read_many(self, files: Sequence[tuple[str, int]]) -> list[bytes | FileError]:
        async def read(file: tuple[str, int]) -> bytes:
            name, size = file
            answer = await self._client.get_async(path_of(name))
            if answer.meta["size"] != size:
                raise FileError("the file has the wrong size")
            return bytes(await answer.bytes_async())

        return await self._each(read, files)

    async def checksums(self, names: Sequence[str], cached_will_do: Collection[str] = ()) -> list[str | FileError]:
        async def checksum(name: str) -> str:
            answer = await self._client.get_async(path_of(name))
            if answer.meta["size"] <= CHUNK // 16:
                return hashlib.sha256(await answer.bytes_async()).hexdigest()
            digest = hashlib.sha256()
            # Small blobs are read many at once, so each may hold only a little.
            async for chunk in answer.stream(CHUNK // 8 if answer.meta["size"] <= SMALL_BLOB else CHUNK // 2):
                await in_thread(digest.update, chunk)
            return digest.hexdigest()

        await self._bucket.check(_BEFORE_WORK)  # another site's store may well hold the same blobs
        return await self._each(checksum, names)

    async def remove(self, names: Sequence[str]) -> dict[str, FileError]:
        await self._bucket.check(max_age=0)
        with suppress(*S3_ERRORS):
            await self._client.delete_async(list(map(path_of, names)))
            return {}
        # A bulk delete does not say which objects it failed on.
        results = await self._each(lambda name: self._client.delete_async(path_of(name)), names)
        failed = zip(names, results, strict=True)
        return {name: error for name, error in failed if error and not isinstance(error, FileMissing)}

    async def names(self) -> AsyncIterator[list[str]]:
        await self._bucket.check(_BEFORE_WORK)
        with self._bucket.as_site_problem():
            async for objects in self._client.list(chunk_size=1000):
                yield [name_at(found["path"]) for found in objects if found["path"] != MARKER]

    async def present(self, names: Sequence[str]) -> list[str]:
        found = await self._each(lambda name: self._client.head_async(path_of(name).removeprefix("./")), names)
        return [name for name, answer in zip(names, found, strict=True) if not isinstance(answer, FileMissing)]

    async def sweep(self) -> list[str]:
        """S3 keeps unfinished uploads out of sight, and its lifecycle rules remove them."""
        return []

    async def drop_partials(self, names: Sequence[str]) -> None:
        pass

    async def _each(
        self, action: Callable[[Item], Awaitable[Result]], items: Sequence[Item]
    ) -> list[Result | FileError]:
        async def one(item: Item) -> Result | FileError:
            try:
                return await self._bucket.blaming_the_file(partial(action, item))
            except FileError as error:
                return error

        return await concurrently(one, items, REQUESTS_AT_ONCE)


def _share_one_heap() -> None:
    """glibc gives each thread a heap of its own, and each of obstore's would keep the room of the parts it has held."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
