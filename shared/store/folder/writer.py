"""Writing into a folder store: write, read back, sync, rename, sync the folder."""

import errno
import itertools
import os
import shutil
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Iterable,
    Mapping,
)
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial

from shared.store.contract import FileError, StagingWriter, WrongBytes
from shared.store.folder import durable
from shared.store.folder.disk import Disk
from shared.store.folder.scratch import Scratch
from shared.store.folder.threads import LONG_WORK, SHORT_WORK
from shared.streams import drain_in_thread
from shared.units import CHUNK

_WRITE_OUT_EVERY = 8 * CHUNK
_numbers = itertools.count()  # enough to name drafts, since each process has a folder of its own


class FolderWriter(StagingWriter):
    def __init__(self, disk: Disk, scratch: Scratch) -> None:
        self._disk = disk
        self._scratch = scratch
        self._open = ExitStack()
        self._paths: dict[str, str] = {}
        """Where each file that has been written is now."""
        self._resumed: dict[str, tuple[str, int]] = {}
        self._unplaced: set[str] = set()
        self._unsynced: set[str] = set()
        self._partials: set[str] = set()
        self._failed_sync: OSError | None = None
        self._has_links = False

    def begin(self) -> None:
        self._disk.check()
        with self._disk.as_site_problem():
            self.folder = str(self._scratch.own_folder())
            self._witness = os.open(self.folder, os.O_RDONLY)
        self._open.callback(os.close, self._witness)

    @property
    def end_may_block(self) -> bool:
        return bool(self._unplaced or self._partials)

    def end(self) -> None:
        with suppress(OSError), self._open:
            for path in self._unplaced:
                with suppress(OSError):
                    os.unlink(path)

    async def write(self, name: str, size: int | None, chunks: AsyncIterable[bytes]) -> None:
        def create(stack: ExitStack) -> tuple[str, int]:
            path, descriptor = self._create()
            stack.callback(os.close, descriptor)
            return path, descriptor

        async with self._blaming_the_file():
            stack = ExitStack()
            try:
                path, descriptor = (
                    self._resumed.pop(name) if name in self._resumed else await SHORT_WORK.run(create, stack)
                )
                await drain_in_thread(chunks, partial(_append, descriptor))
            except WrongBytes:
                self._unplaced.add(path)
                raise
            finally:
                await LONG_WORK.run(stack.close)  # NFS and FUSE write a file out when it is closed
        self._paths[name] = path

    async def write_many(self, files: Iterable[tuple[str, bytes]]) -> None:
        def write_all() -> None:
            synced_at_once = durable.syncs_at_once(len(listed := list(files)), self._witness)
            for name, content in listed:
                path, descriptor = self._create()
                try:
                    _write_and_read_back(descriptor, content, 0)
                    if not synced_at_once:
                        durable.start_writing_out(descriptor)
                finally:
                    os.close(descriptor)
                self._paths[name] = path

        async with self._blaming_the_file():
            await SHORT_WORK.run(write_all)

    async def resume(self, name: str, size: int) -> AsyncGenerator[bytes]:
        async with self._blaming_the_file():
            _, descriptor = self._resumed[name] = await LONG_WORK.run(self._take_partial, name, size)
            while chunk := await LONG_WORK.run(os.read, descriptor, 4 * CHUNK):
                yield chunk

    async def link(self, paths: Mapping[str, str]) -> list[os.stat_result | OSError]:
        def link(name: str, source: str) -> os.stat_result | OSError:
            self._unplaced.add(path := self._new_path())
            try:
                os.link(os.path.realpath(source) if os.path.islink(source) else source, path)
                self._unsynced.add(path)
                self._paths[name] = path
                return os.stat(path)
            except OSError as error:
                return error

        self._has_links = True
        return await LONG_WORK.run(lambda: [link(name, source) for name, source in paths.items()])

    async def share(self, name: str, source: str, size: int, in_pairs: bool = False) -> bool:
        [link] = await self.link({name: self._disk.path(source)})
        return not isinstance(link, OSError) and link.st_size == size and not (in_pairs and link.st_nlink > 2)

    async def place(self, names: Mapping[str, str]) -> dict[str, FileError]:
        with self._disk.as_site_problem():
            return await LONG_WORK.run(self._place, names)

    def _sync(self) -> None:
        """Sync what has been written. A failure is final: the system reports a lost write only once."""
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

    def _place(self, names: Mapping[str, str]) -> dict[str, FileError]:
        self._sync()
        self._disk.check()
        failures = {}
        folders: set[str] = set()
        for name, written_as in names.items():
            source, path = self._paths[written_as], self._disk.path(name)
            try:
                if (folder := path.rpartition("/")[0]) not in folders:
                    os.makedirs(folder, exist_ok=True)
                    folders.add(folder)
                os.replace(source, path)
                self._paths[written_as] = path
                # Renaming one link of a file onto another leaves both.
                if not (self._has_links and os.path.lexists(source)):
                    self._unplaced.discard(source)
            except OSError as error:
                failures[name] = self._disk.file_error(error)
        if folders:
            # The parents too: another writer may have made a folder, and died before syncing it.
            parents = set(map(os.path.dirname, folders))
            self._disk.sync_folders([*folders, *parents, str(self._disk.root)], self._witness)
        return failures

    def _new_path(self) -> str:
        return f"{self.folder}/{next(_numbers)}"

    def _create(self) -> tuple[str, int]:
        self._unplaced.add(path := self._new_path())
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        self._unsynced.add(path)
        return path, descriptor

    def _take_partial(self, name: str, size: int) -> tuple[str, int]:
        """Open and lock a file's partial. One that a frozen worker still holds is left to it, and this starts over."""
        kept, locked = self._scratch.take_partial(name)
        path, descriptor = self._create() if locked is None else (str(kept), locked)
        self._open.callback(os.close, descriptor)
        self._partials.add(path)
        self._unsynced.add(path)
        present = os.fstat(descriptor).st_size
        if present > size or (present and not _sync_and_uncache(descriptor)):
            os.ftruncate(descriptor, present := 0)
        if shutil.disk_usage(self.folder).free < size - present:  # trying would take the space that small blobs fit in
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return path, descriptor

    @asynccontextmanager
    async def _blaming_the_file(self) -> AsyncIterator[None]:
        try:
            yield
        except OSError as error:
            raise await SHORT_WORK.run(self._disk.file_error, error) from error


def _append(descriptor: int, pieces: list[bytes]) -> None:
    start = position = os.lseek(descriptor, 0, os.SEEK_CUR)
    for piece in pieces:
        _write_and_read_back(descriptor, piece, position)
        position += len(piece)
    if start // _WRITE_OUT_EVERY != position // _WRITE_OUT_EVERY:
        durable.start_writing_out(descriptor)


def _sync_and_uncache(descriptor: int) -> bool:
    """Make a partial read as the medium has it, since its writer may have lost a write. False if the sync fails."""
    try:
        durable.sync_descriptor(descriptor)
    except OSError:
        return False
    durable.drop_from_cache(descriptor)
    return True


def _write_and_read_back(descriptor: int, content: bytes, position: int) -> None:
    """Add to the file, which ends at `position`. Asking for one byte more shows that it ends where it should."""
    written = os.write(descriptor, content)
    while written < len(content):
        written += os.write(descriptor, content[written:])
    if os.pread(descriptor, len(content) + 1, position) != content:
        os.ftruncate(descriptor, position)  # a partial must not keep them
        raise OSError(errno.EIO, "what was written does not read back")
