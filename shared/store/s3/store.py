"""Reading, listing and removing the objects of an S3 store: one object per blob."""

import ctypes
import hashlib
import platform
import random
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar
from uuid import UUID

from shared.settings import Settings
from shared.store.contract import FileError, FileMissing, Marker, NoAnswer
from shared.store.layout import MARKER, name_at, path_of
from shared.store.s3.bucket import REQUESTS_AT_ONCE, Bucket, PartialOutage
from shared.store.s3.errors import S3_ERRORS
from shared.store.s3.writer import S3Writer
from shared.tasks import concurrently, in_thread
from shared.units import CHUNK
from shared.wire.errors import GeoblobError
from shared.wire.replication import SMALL_BLOB

if TYPE_CHECKING:
    from obstore import BytesStream, GetOptions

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

    @property
    def marker_pause(self) -> float:
        """Long, because each write is paid for, and a versioned bucket keeps it."""
        return 15 * 60 if self._bucket.is_versioned else 60

    async def read_marker(self) -> Marker | None:
        return await self._bucket.read_marker()

    async def write_marker(self, marker: Marker, *, update: bool = False) -> None:
        """Write it, with or without `update`: a bucket cannot be swapped under its name, as a mount can."""
        await self._bucket.write_marker(marker)

    async def check(self) -> None:
        await self._bucket.check(_WHEN_ASKED)

    async def close(self) -> None:
        pass

    @asynccontextmanager
    async def writer(self) -> AsyncIterator[S3Writer]:
        await self._bucket.check(_BEFORE_WORK)
        yield S3Writer(self._bucket)

    async def read(self, name: str, start: int = 0, stop: int | None = None) -> AsyncGenerator[bytes]:
        if stop == start:  # S3 has no empty range
            await self._bucket.blaming_the_file(name, lambda: self._client.head_async(path_of(name)))
            return
        async with aclosing(self._chunks(name, start, stop, CHUNK // 4)) as chunks:
            async for chunk in chunks:
                yield bytes(chunk)

    async def read_many(self, files: Sequence[tuple[str, int]]) -> list[bytes | FileError]:
        async def fetch(name: str, size: int) -> bytes:
            answer = await self._client.get_async(path_of(name))
            if answer.meta["size"] != size:
                raise FileError("the file has the wrong size")
            content = bytes(await answer.bytes_async())
            self._bucket.strikes.note_read(name)
            return content

        async def read(file: tuple[str, int]) -> bytes | FileError:
            return await self._ask(file[0], partial(fetch, *file))

        return await concurrently(read, files, REQUESTS_AT_ONCE)

    async def checksums(self, names: Sequence[str], cached_will_do: Collection[str] = ()) -> list[str | FileError]:
        unanswered: list[NoAnswer] = []

        async def checksum(name: str) -> str | FileError:
            if len(unanswered) >= REQUESTS_AT_ONCE:  # it looks like an outage, so the rest are left for later
                return unanswered[0]
            try:
                return await self._checksum(name)
            except FileError as error:
                return error
            except PartialOutage as outage:
                unanswered.append(NoAnswer(outage.detail))
                return unanswered[-1]

        await self._bucket.check(_BEFORE_WORK)  # another site's store may well hold the same blobs
        shuffled = random.sample(names, len(names))  # so that the same ones are not left each time
        readings = dict(zip(shuffled, await concurrently(checksum, shuffled, REQUESTS_AT_ONCE), strict=True))
        return [readings[name] for name in names]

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

    async def sweep(self, useless: Callable[[Sequence[str]], Awaitable[list[str]]]) -> None:
        """Nothing to do: S3 keeps unfinished uploads out of sight, and its lifecycle rules remove them."""

    async def _checksum(self, name: str) -> str:
        digest = hashlib.sha256()
        async with aclosing(self._chunks(name, 0, None, CHUNK // 2)) as chunks:
            async for chunk in chunks:
                if len(chunk) > CHUNK // 16:
                    await in_thread(digest.update, chunk)
                else:
                    digest.update(chunk)
        self._bucket.strikes.note_read(name)
        return digest.hexdigest()

    async def _chunks(self, name: str, start: int, stop: int | None, most: int) -> AsyncGenerator[bytes]:
        """Stream an object, going on after a break. obstore itself does so only in its first minutes.

        The chunks are obstore's own buffers, which only resemble `bytes`.
        """
        etags = set()

        async def request() -> tuple[int, "BytesStream", bytes | None]:
            options: GetOptions = {"range": (start, stop)} if stop else {"range": {"offset": start}} if start else {}
            answer = await self._client.get_async(path_of(name), options=options)
            etags.add((meta := answer.meta)["e_tag"])
            end = answer.range[1]
            # Small blobs are read many at once, so each may hold only a little.
            body = answer.stream(CHUNK // 8 if meta["size"] <= SMALL_BLOB else most)
            if (first := await anext(body, None)) is None and start < end:
                raise ConnectionError
            return end, body, first

        while True:
            end, body, chunk = await self._bucket.blaming_the_file(name, request)
            if len(etags) > 1:
                raise GeoblobError("store_unavailable", f"{path_of(name)} was replaced while it was read. Try again.")
            with suppress(*S3_ERRORS):
                while chunk is not None:
                    start += len(chunk)
                    yield chunk
                    chunk = await anext(body, None) if start < end else None
            if start >= end:
                return

    async def _each(
        self, request: Callable[[str], Awaitable[Result]], names: Sequence[str]
    ) -> list[Result | FileError]:
        return await concurrently(lambda name: self._ask(name, partial(request, name)), names, REQUESTS_AT_ONCE)

    async def _ask(self, name: str, request: Callable[[], Awaitable[Result]]) -> Result | FileError:
        try:
            return await self._bucket.blaming_the_file(name, request)
        except FileError as error:
            return error


def _share_one_heap() -> None:
    """Have glibc use one heap. With one for each of obstore's threads, each keeps the room of the parts it held."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
