"""Writing into a bucket. An object appears whole and durable, so bytes go straight to their name."""

import asyncio
import errno
import hashlib
import tempfile
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, aclosing, suppress

from shared.store import multipart
from shared.store.base import Draft, FileError, Target
from shared.store.bucket import Bucket
from shared.store.layout import path_of
from shared.store.s3_errors import S3_ERRORS
from shared.streams import CHUNK, coalesced
from shared.tasks import concurrently, in_thread
from shared.wire.errors import GeoblobError

REQUESTS_AT_ONCE = 24

_CLEAN_UP_WITHIN = 10


class _WrongBytes(Exception):
    pass


class S3Drafts:
    def __init__(self, bucket: Bucket, read: Callable[[str], AsyncGenerator[bytes]]) -> None:
        self._bucket = bucket
        self._read = read
        self._open = ExitStack()
        self._unkept: set[str] = set()

    async def end(self) -> None:
        """What cannot be removed now is reported later, as a file that no row knows."""
        self._open.close()
        if self._unkept:
            with suppress(*S3_ERRORS):
                async with asyncio.timeout(_CLEAN_UP_WITHIN):
                    await self._bucket.client.delete_async(list(map(path_of, self._unkept)))

    async def write(self, target: Target, chunks: AsyncIterable[bytes]) -> Draft:
        digest, size = hashlib.sha256(), 0

        async def checked() -> AsyncGenerator[bytes]:
            nonlocal size
            async for chunk in coalesced(chunks):
                await in_thread(digest.update, chunk)
                size += len(chunk)
                yield chunk
            if not self._admit(target, digest.hexdigest()):
                raise _WrongBytes

        with suppress(_WrongBytes):
            async with aclosing(checked()) as content:
                await multipart.upload(self._bucket, path_of(target.name), content, target.size)
        return Draft(target.name, size, digest.hexdigest(), target.name)

    async def write_many(self, files: Sequence[tuple[Target, bytes]]) -> list[Draft]:
        def hashed(target: Target, content: bytes) -> Draft:
            return Draft(target.name, len(content), hashlib.sha256(content).hexdigest(), target.name)

        async def put(index: int) -> None:
            target, content = files[index]
            if self._admit(target, drafts[index].sha256):
                await self._bucket.uploads.put(path_of(target.name), content)

        drafts = await in_thread(lambda: [hashed(*file) for file in files])
        with self._bucket.as_site_problem():
            await concurrently(put, range(len(files)), REQUESTS_AT_ONCE)
        return drafts

    async def resume(self, target: Target, fetch: Callable[[int], AsyncIterable[bytes]]) -> Draft:
        """obstore cannot take up another attempt's parts."""
        return await self.write(target, fetch(0))

    async def link(self, files: Sequence[Draft]) -> list[Draft | OSError]:
        return [OSError(errno.EXDEV, "a bucket has no hard links") for _ in files]

    async def spool(self, chunks: AsyncIterable[bytes]) -> Callable[[], AsyncGenerator[bytes]]:
        try:
            file = self._open.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 - `end` closes it
            async for chunk in coalesced(chunks):
                await in_thread(file.write, chunk)
            await in_thread(file.flush)
        except OSError as error:
            detail = f"Cannot hold the upload in {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR."
            raise GeoblobError("store_unavailable", detail) from None

        async def read() -> AsyncGenerator[bytes]:
            file.seek(0)
            while chunk := await in_thread(file.read, CHUNK):
                yield chunk

        return read

    async def sync(self) -> None:
        pass

    async def place(self, drafts: Mapping[str, Draft]) -> dict[str, FileError]:
        failures: dict[str, FileError] = {}

        async def copy(name: str) -> None:
            """Through this process, which hashes the bytes before they replace anything."""
            draft = drafts[name]
            try:
                async with aclosing(self._read(draft.name)) as chunks:
                    if (await self.write(Target(name, draft.size, draft.sha256), chunks)).sha256 != draft.sha256:
                        raise FileError("S3 returned other bytes than it was given")
            except FileError as error:
                failures[name] = error

        self._unkept.difference_update(drafts)
        elsewhere = [name for name, draft in drafts.items() if name != draft.name]
        await concurrently(copy, [name for name in elsewhere if drafts[name].size <= CHUNK], REQUESTS_AT_ONCE)
        await concurrently(copy, [name for name in elsewhere if drafts[name].size > CHUNK], 2)
        return failures

    async def make_durable(self, files: Sequence[Target]) -> list[str]:
        return [file.name for file in files]

    async def stage(self, drafts: Sequence[Draft]) -> list[Draft]:
        return list(drafts)

    def keep(self, staged: Iterable[Draft]) -> None:
        self._unkept.difference_update(draft.name for draft in staged)

    def _admit(self, target: Target, sha256: str) -> bool:
        """A new name is this writer's to remove. A blob's name takes only that blob's bytes, which may then stay."""
        if target.sha256 is None:
            self._unkept.add(target.name)
        return target.sha256 in (None, sha256)
