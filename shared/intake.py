"""Turning files on this machine into drafts, by copy or by hard link."""

import asyncio
import errno
import os
import stat
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple, TypeVar

from shared.files import CHANGED, Failed, FileTrouble, LocalFile
from shared.store.contract import FileError, Store
from shared.store.drafts import Draft, Drafts, Target
from shared.streams import bounded
from shared.tasks import in_thread
from shared.wire.errors import GeoblobError
from shared.wire.replication import SMALL_BLOB

Result = TypeVar("Result")
Targets = Mapping[LocalFile, Target]


class Way(StrEnum):
    COPY = "copy"
    LINK = "link"
    MOVE = "move"
    """A link if it can be made, else a copy. The caller removes the source once the blob is committed."""


class Adopted(NamedTuple):
    """What became of a batch of files, apart from those that failed."""

    stored: Targets
    unchanged: int = 0
    unmatched: int = 0
    retimed: int = 0
    """Those of the unchanged whose blob took a new time."""


class Intake:
    def __init__(self, store: Store, way: Way, archive: bool, failed: Failed, read: Callable[[int], None]) -> None:
        self._store, self._way, self.archive, self.failed, self._read = store, way, archive, failed, read
        self._can_link = True
        self.linked: set[LocalFile] = set()
        """Those of the last batch that share their bytes with the store."""

    @property
    def skips_known_files(self) -> bool:
        """Whether a file's size and time may show that the site has it. One that is to be removed is always read."""
        return self._way != Way.MOVE

    async def take(self, drafts: Drafts, targets: Targets) -> dict[LocalFile, Draft]:
        """Make a draft of each file. One that cannot be read is reported, and left out."""
        to_link, to_copy = await in_thread(self._sort, targets)
        linked, unlinkable = await self._link(drafts, to_link) if to_link else ({}, {})
        self.linked = set(linked)
        return linked | await self._copy(drafts, {**to_copy, **unlinkable})

    def _sort(self, targets: Targets) -> tuple[Targets, Targets]:
        """Sort into those to link and those to copy. After a move, nobody else may have a way to change the bytes."""
        if self._way == Way.COPY:
            return {}, targets
        to_link, to_copy = {}, {}
        for file, target in targets.items():
            try:
                if file.content is not None:
                    to_copy[file] = target
                elif file.is_being_written():
                    self.failed(file.path, "A program has it open for writing.")
                elif self._way == Way.LINK or (self._can_link and _is_ours_alone(os.stat(file.path))):
                    to_link[file] = target
                else:
                    to_copy[file] = target
            except OSError as error:
                self.failed(file.path, error)
        return to_link, to_copy

    async def _link(self, drafts: Drafts, targets: Targets) -> tuple[dict[LocalFile, Draft], Targets]:
        sums = await self.hash(targets)
        links = await drafts.link({targets[file].name: file.path for file in sums})
        linked, to_copy = {}, {}
        for file, link in zip(sums, links, strict=True):
            if not isinstance(link, OSError) and file.is_as_found(link):
                linked[file] = Draft(targets[file].name, file.size, sums[file])
            elif not isinstance(link, OSError):
                self.failed(file.path, CHANGED)
            elif self._way == Way.MOVE:
                to_copy[file] = targets[file]
            elif link.errno == errno.EXDEV:
                detail = f"{file.path} is not on the store's file system, so it cannot be linked. Leave out --link."
                raise GeoblobError("cannot_link", detail)
            else:
                self.failed(file.path, f"It cannot be linked: {link.strerror}.")
        if to_copy and not linked:
            self._can_link = False  # trying would have every file read twice
        return linked, to_copy

    async def hash(self, files: Iterable[LocalFile]) -> dict[LocalFile, str]:
        """The SHA-256 of each. A file that cannot be read is reported, and left out."""
        abandoned = False

        def read(size: int) -> None:
            if abandoned:
                raise asyncio.CancelledError
            self._read(size)

        try:
            return await asyncio.to_thread(self._each, files, lambda file: file.sha256(read))
        finally:
            abandoned = True  # so that Ctrl-C does not wait for a terabyte

    async def _copy(self, drafts: Drafts, targets: Targets) -> dict[LocalFile, Draft]:
        copied: dict[LocalFile, Draft] = {}
        small = (file for file in targets if file.size <= SMALL_BLOB)
        for group in bounded(small, lambda file: file.size, self._store.group_bytes):
            contents = await in_thread(self._each, group, lambda file: b"".join(file.chunks()))
            written = await drafts.write_many([(targets[file], content) for file, content in contents.items()])
            copied |= zip(contents, written, strict=True)
            self._read(sum(file.size for file in group))
        for file in (file for file in targets if file.size > SMALL_BLOB):
            try:
                copied[file] = await drafts.write(targets[file], self._chunks(file))
            except FileTrouble as trouble:
                self.failed(file.path, str(trouble))
            except FileError as error:
                self.failed(file.path, error.as_problem().detail)
        return copied

    async def _chunks(self, file: LocalFile) -> AsyncIterator[bytes]:
        chunks = file.chunks()
        while chunk := await in_thread(next, chunks, b""):
            self._read(len(chunk))
            yield chunk

    def _each(self, files: Iterable[LocalFile], read: Callable[[LocalFile], Result]) -> dict[LocalFile, Result]:
        results = {}
        for file in files:
            try:
                results[file] = read(file)
            except FileTrouble as trouble:
                self.failed(file.path, str(trouble))
        return results


def _is_ours_alone(status: os.stat_result) -> bool:
    return status.st_nlink == 1 and status.st_uid == os.geteuid() and not status.st_mode & stat.S_IWOTH
