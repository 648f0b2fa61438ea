"""Reading, listing and removing the files of a folder store: one plain file per blob."""

import hashlib
import os
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from itertools import chain, islice, repeat
from pathlib import Path
from typing import TypeVar, TypeVarTuple
from uuid import UUID

from shared.store.contract import FileError, Marker
from shared.store.folder import durable
from shared.store.folder.disk import SCRATCH, Disk
from shared.store.folder.scratch import Scratch
from shared.store.folder.threads import LARGE_READS, LONG_WORK, MARKER_READS, SHORT_WORK
from shared.store.folder.writer import FolderWriter
from shared.units import CHUNK
from shared.wire.packing import sample_of

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


class FolderStore:
    group_bytes = CHUNK
    metered = False
    marker_pause = 0.0

    def __init__(self, root: Path, owner: UUID) -> None:
        self._disk = Disk(root, owner)
        self._scratch = Scratch(root / SCRATCH)

    async def read_marker(self) -> Marker | None:
        return await MARKER_READS.run(self._disk.read_marker)

    async def write_marker(self, marker: Marker, *, update: bool = False) -> None:
        await LONG_WORK.run(self._disk.write_marker, marker, update)

    async def check(self) -> None:
        await MARKER_READS.run(self._disk.check)

    async def close(self) -> None:
        await LONG_WORK.run(self._scratch.close)

    @asynccontextmanager
    async def writer(self) -> AsyncIterator[FolderWriter]:
        writer = FolderWriter(self._disk, self._scratch)
        try:
            await SHORT_WORK.run(writer.begin)
            yield writer
        finally:
            if writer.end_may_block:
                await LONG_WORK.run(writer.end)
            else:
                writer.end()

    async def read(self, name: str, start: int = 0, stop: int | None = None) -> AsyncGenerator[bytes]:
        descriptor: int | None = None

        def read_at(stack: ExitStack, size: int) -> bytes:
            nonlocal descriptor
            if descriptor is None:
                stack.callback(os.close, descriptor := self._open(name))
            return os.pread(descriptor, size, start)

        is_short = stop is not None and stop - start <= CHUNK
        threads = SHORT_WORK if is_short else LARGE_READS
        # A download that nobody reads stops within the first few chunks, and holds one.
        sizes = chain(repeat(CHUNK // 8, 0 if is_short else 4), repeat(CHUNK))
        try:
            with ExitStack() as stack:
                while descriptor is None or stop is None or start < stop:
                    wanted = next(sizes) if stop is None else min(next(sizes), stop - start)
                    if not (chunk := await threads.run(read_at, stack, wanted)):
                        return
                    start += len(chunk)
                    yield chunk
        except OSError as error:
            raise await SHORT_WORK.run(self._disk.file_error, error) from error

    async def read_many(self, files: Sequence[tuple[str, int]]) -> list[bytes | FileError]:
        def read(descriptor: int, size: int) -> bytes | FileError:
            content = os.read(descriptor, size + 1)
            return content if len(content) == size else FileError("the file has the wrong size")

        return await SHORT_WORK.run(lambda: [self._with_file(name, read, size) for name, size in files])

    @asynccontextmanager
    async def opened(self, name: str, size: int) -> AsyncIterator[tuple[int, bytes]]:
        def open_and_sample() -> tuple[int, bytes]:
            try:
                stack.callback(os.close, descriptor := self._open(name))
                if os.fstat(descriptor).st_size != size:
                    raise FileError("the file has the wrong size")
                return descriptor, sample_of(size, partial(os.pread, descriptor))
            except OSError as error:
                raise self._disk.file_error(error) from error

        with ExitStack() as stack:
            yield await SHORT_WORK.run(open_and_sample)

    async def checksums(self, names: Sequence[str], cached_will_do: Collection[str] = ()) -> list[str | FileError]:
        abandoned = False

        def checksum(descriptor: int, from_medium: bool) -> str:
            if from_medium:
                durable.drop_from_cache(descriptor)
            digest = hashlib.sha256()
            while not abandoned and (chunk := os.read(descriptor, CHUNK // 4)):
                digest.update(chunk)
            return digest.hexdigest()

        def all_of_them() -> list[str | FileError]:
            self._disk.check()  # another site's store may well hold the same blobs
            self._disk.repeat_failed_syncs()
            return [self._with_file(name, checksum, name not in cached_will_do) for name in names]

        try:
            return await LONG_WORK.start(all_of_them)
        finally:
            abandoned = True  # so that stopping the service does not wait for a terabyte

    async def remove(self, names: Sequence[str]) -> dict[str, FileError]:
        return await self._if_ours(self._disk.remove, names)

    async def names(self) -> AsyncIterator[list[str]]:
        walk = self._disk.walk()
        while names := await self._if_ours(list, islice(walk, 2000)):
            yield names

    async def present(self, names: Sequence[str]) -> list[str]:
        return await self._if_ours(lambda: [name for name in names if os.path.lexists(self._disk.path(name))])

    async def sweep(self, useless: Callable[[Sequence[str]], Awaitable[list[str]]]) -> None:
        if partials := await self._if_ours(self._scratch.sweep):
            await self._if_ours(self._scratch.drop_partials, await useless(partials))

    async def _if_ours(self, action: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        await self.check()
        with self._disk.as_site_problem():
            return await LONG_WORK.run(action, *arguments)

    def _open(self, name: str) -> int:
        return os.open(self._disk.path(name), os.O_RDONLY)

    def _with_file(self, name: str, use: Callable[[int, *Arguments], Result], *more: *Arguments) -> Result | FileError:
        try:
            descriptor = self._open(name)
            try:
                return use(descriptor, *more)
            finally:
                os.close(descriptor)
        except OSError as error:
            return self._disk.file_error(error)
