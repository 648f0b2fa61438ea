"""Writing into a folder store: write, sync, rename, sync the folder."""

import errno
import hashlib
import itertools
import os
import shutil
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Iterable,
    Mapping,
    Sequence,
)
from contextlib import ExitStack, aclosing, asynccontextmanager, suppress

from shared.store import durable
from shared.store.base import Draft, FileError, Target
from shared.store.disk import Disk
from shared.store.scratch import Scratch
from shared.store.threads import LONG_WORK, SHORT_WORK
from shared.streams import CHUNK, drain_in_thread

_WRITE_OUT_EVERY = 8 * CHUNK
_numbers = itertools.count()  # enough to name drafts, since each process has a folder of its own


class FolderDrafts:
    def __init__(self, disk: Disk, scratch: Scratch, read: Callable[[str], AsyncGenerator[bytes]]) -> None:
        self._disk = disk
        self._scratch = scratch
        self._read = read
        self._open = ExitStack()
        self._unplaced: set[str] = set()
        self._unsynced: set[str] = set()
        self._partials: set[str] = set()
        self._failed_sync: OSError | None = None
        self._has_links = False

    def begin(self) -> None:
        self._disk.check()
        with self._disk.as_site_problem():
            self._folder = str(self._scratch.own_folder())
            self._witness = os.open(self._folder, os.O_RDONLY)
        self._open.callback(os.close, self._witness)

    @property
    def end_may_block(self) -> bool:
        return bool(self._unplaced or self._partials)

    def end(self) -> None:
        with suppress(OSError), self._open:
            for path in self._unplaced:
                with suppress(OSError):
                    os.unlink(path)

    async def write(self, target: Target, chunks: AsyncIterable[bytes]) -> Draft:
        def create(stack: ExitStack) -> tuple[str, int]:
            path, descriptor = self._create()
            stack.callback(os.close, descriptor)
            return path, descriptor

        digest = hashlib.sha256()
        async with self._blaming_the_file():
            stack = ExitStack()
            try:
                path, descriptor = await SHORT_WORK.run(create, stack)
                size = await _append(descriptor, digest, chunks)
            finally:
                await LONG_WORK.run(stack.close)  # NFS and FUSE write a file out when it is closed
        return Draft(target.name, size, digest.hexdigest(), path)

    async def write_many(self, files: Sequence[tuple[Target, bytes]]) -> list[Draft]:
        def write(target: Target, content: bytes, synced_at_once: bool) -> Draft:
            path, descriptor = self._create()
            try:
                _write_all(descriptor, content)
                if not synced_at_once:
                    durable.start_writing_out(descriptor)
            finally:
                os.close(descriptor)
            return Draft(target.name, len(content), hashlib.sha256(content).hexdigest(), path)

        def write_all() -> list[Draft]:
            synced_at_once = durable.syncs_at_once(len(files), self._witness)
            return [write(target, content, synced_at_once) for target, content in files]

        async with self._blaming_the_file():
            return await SHORT_WORK.run(write_all)

    async def resume(self, target: Target, fetch: Callable[[int], AsyncIterable[bytes]]) -> Draft:
        digest = hashlib.sha256()

        def hash_more() -> bool:
            digest.update(chunk := os.read(descriptor, 16 * CHUNK))
            return bool(chunk)

        async with self._blaming_the_file():
            path, descriptor = await LONG_WORK.run(self._take_partial, target.name, target.size or 0)
            while await LONG_WORK.run(hash_more):
                pass
            size = await _append(descriptor, digest, fetch(_position(descriptor)))
        if digest.hexdigest() != target.sha256:
            self._unplaced.add(path)
        return Draft(target.name, size, digest.hexdigest(), path)

    async def link(self, files: Sequence[Draft]) -> list[Draft | OSError]:
        def link(file: Draft) -> Draft | OSError:
            self._unplaced.add(path := self._new_path())
            try:
                os.link(os.path.realpath(file.handle) if os.path.islink(file.handle) else file.handle, path)
            except OSError as error:
                return error
            self._unsynced.add(path)
            return file._replace(handle=path)

        self._has_links = True
        return await LONG_WORK.run(lambda: [link(file) for file in files])

    async def spool(self, chunks: AsyncIterable[bytes]) -> Callable[[], AsyncGenerator[bytes]]:
        path = (await self.write(Target(""), chunks)).handle
        self._unsynced.remove(path)

        async def read() -> AsyncGenerator[bytes]:
            async with self._blaming_the_file():
                with await SHORT_WORK.run(lambda: open(path, "rb")) as file:
                    while chunk := await LONG_WORK.run(file.read, CHUNK):
                        yield chunk

        return read

    async def sync(self) -> None:
        with self._disk.as_site_problem():
            await LONG_WORK.run(self._sync)

    async def place(self, drafts: Mapping[str, Draft]) -> dict[str, FileError]:
        with self._disk.as_site_problem():
            return await LONG_WORK.run(self._place, drafts)

    async def make_durable(self, files: Sequence[Target]) -> list[str]:
        """Each is written anew. After a sync has failed, a second one succeeds without writing what the first lost."""
        copies = {}
        for file in files:
            with suppress(FileError):
                async with aclosing(self._read(file.name)) as chunks:
                    if (copy := await self.write(file, chunks)).sha256 == file.sha256:
                        copies[file.name] = copy
        failures = await self.place(copies)
        return [name for name in copies if name not in failures]

    async def stage(self, drafts: Sequence[Draft]) -> list[Draft]:
        staged = [Draft(name, size, sha256, self._disk.path(name)) for name, size, sha256, _ in drafts]
        self._unplaced.update(draft.handle for draft in staged)
        for failure in (await self.place({draft.name: draft for draft in drafts})).values():
            raise failure
        return staged

    def keep(self, staged: Iterable[Draft]) -> None:
        self._unplaced.difference_update(draft.handle for draft in staged)

    def _sync(self) -> None:
        """The system reports a lost write only once, so a second sync of the same bytes would prove nothing."""
        if self._failed_sync:
            raise self._failed_sync
        try:
            durable.sync_files(self._unsynced, self._witness)
        except OSError as error:
            self._failed_sync = error
            self._unplaced.update(self._partials & self._unsynced)
            for path in self._unsynced:  # the source of a link stays, and must not be hashed from the cache again
                with suppress(OSError), open(path, "rb") as file:
                    durable.drop_from_cache(file.fileno())
            raise
        self._unsynced.clear()

    def _place(self, drafts: Mapping[str, Draft]) -> dict[str, FileError]:
        self._sync()
        self._disk.check()
        failures = {}
        folders: set[str] = set()
        for name, draft in drafts.items():
            path = self._disk.path(name)
            try:
                if (folder := path.rpartition("/")[0]) not in folders:
                    os.makedirs(folder, exist_ok=True)
                    folders.add(folder)
                os.replace(draft.handle, path)
                # Renaming one link of a file onto another leaves both.
                if not (self._has_links and os.path.lexists(draft.handle)):
                    self._unplaced.discard(draft.handle)
            except OSError as error:
                failures[name] = self._disk.file_error(error)
        if folders:
            # The parents too: another writer may have made a folder, and died before syncing it.
            parents = set(map(os.path.dirname, folders))
            self._disk.sync_folders([*folders, *parents, str(self._disk.root)], self._witness)
        return failures

    def _new_path(self) -> str:
        return f"{self._folder}/{next(_numbers)}"

    def _create(self) -> tuple[str, int]:
        self._unplaced.add(path := self._new_path())
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        self._unsynced.add(path)
        return path, descriptor

    def _take_partial(self, name: str, size: int) -> tuple[str, int]:
        """A partial that a frozen worker still holds is left to it, and this one starts over."""
        partial, locked = self._scratch.take_partial(name)
        path, descriptor = self._create() if locked is None else (str(partial), locked)
        self._open.callback(os.close, descriptor)
        self._partials.add(path)
        self._unsynced.add(path)
        present = os.fstat(descriptor).st_size
        if present > size or (present and not _sync_and_uncache(descriptor)):
            os.ftruncate(descriptor, present := 0)
        if shutil.disk_usage(self._folder).free < size - present:  # trying would take the space that small blobs fit in
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return path, descriptor

    @asynccontextmanager
    async def _blaming_the_file(self) -> AsyncIterator[None]:
        try:
            yield
        except OSError as error:
            raise await SHORT_WORK.run(self._disk.file_error, error) from error


async def _append(descriptor: int, digest: "hashlib._Hash", chunks: AsyncIterable[bytes]) -> int:
    """Returns the file's size."""

    def append(pieces: list[bytes]) -> None:
        start = _position(descriptor)
        for piece in pieces:
            digest.update(piece)
            _write_all(descriptor, piece)
        if start // _WRITE_OUT_EVERY != _position(descriptor) // _WRITE_OUT_EVERY:
            durable.start_writing_out(descriptor)

    await drain_in_thread(chunks, append)
    return _position(descriptor)


def _sync_and_uncache(descriptor: int) -> bool:
    """Make a partial read as the medium has it, since its writer may have lost a write. False if the sync fails."""
    try:
        durable.sync_descriptor(descriptor)
    except OSError:
        return False
    durable.drop_from_cache(descriptor)
    return True


def _write_all(descriptor: int, content: bytes) -> None:
    written = os.write(descriptor, content)
    while written < len(content):
        written += os.write(descriptor, content[written:])


def _position(descriptor: int) -> int:
    return os.lseek(descriptor, 0, os.SEEK_CUR)
