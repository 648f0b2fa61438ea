"""The contract of a store.

A failure of the whole store raises GeoblobError, with a code that starts with `store_`. A failure of one file is a
FileError, so that callers can tell a problem of the site from a problem of a blob. Nothing is written or removed, and
no file is called missing, unless the store's marker names this site.
"""

import os
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Mapping,
    Sequence,
)
from contextlib import AbstractAsyncContextManager
from typing import Protocol, runtime_checkable
from uuid import UUID

from pydantic import AwareDatetime, BaseModel

from shared.wire.errors import GeoblobError

STORE_FORMAT = 1


class FileError(Exception):
    """One file cannot be read, written or put in place."""

    def as_problem(self) -> GeoblobError:
        return GeoblobError("store_unavailable", f"The store refused a file: {self}.")


class FileMissing(FileError):
    pass


class NoAnswer(FileError):
    """The store failed on this file in a way that may be an outage, so the file is not to blame."""

    def as_problem(self) -> GeoblobError:
        return GeoblobError("store_unavailable", str(self))


class Marker(BaseModel):
    """Whose store this is, and how far its database had got."""

    format: int = STORE_FORMAT
    site_id: UUID
    epoch: int
    checkpoint: int
    written_at: AwareDatetime | None = None
    """By the database's clock. 0.1.0 leaves it out."""


class WrongBytes(Exception):
    """Raised by the chunks of a write, at their end, if they are not the bytes that the name is for."""


class FileWriter(Protocol):
    """One caller's writes. A file appears under its name at once, whole and durable, unless its chunks raise."""

    async def write(self, name: str, size: int | None, chunks: AsyncIterable[bytes]) -> None: ...

    async def write_many(self, files: Iterable[tuple[str, bytes]]) -> None:
        """Write small files. It goes through `files` in a thread, so that may do work such as hashing."""

    async def share(self, name: str, source: str, size: int, in_pairs: bool = False) -> bool:
        """Write a file as a copy of another, with no byte passing through this process. False if that cannot be done.

        Replacing or removing either file must leave the other as it is. With `in_pairs`, bytes that already have a
        second name are not shared again. That name may be a user's, who could edit them.
        """


@runtime_checkable
class StagingWriter(FileWriter, Protocol):
    """The writer of a store that can rename. A file appears only when it is placed, and is removed if it never is.

    It reads back all that it writes, and raises FileError unless that is the same. This spares a second hash.
    """

    folder: str
    """Where its files wait."""

    def resume(self, name: str, size: int) -> AsyncGenerator[bytes]:
        """Yield what an earlier attempt left of a file. The next `write` of that name adds to it.

        What has arrived then outlives the writer, as a partial, unless it proves to be wrong.
        """

    async def link(self, paths: Mapping[str, str]) -> list[os.stat_result | OSError]:
        """Make each name a hard link to a local file. For one on another file system, the error is EXDEV."""

    async def place(self, names: Mapping[str, str]) -> dict[str, FileError]:
        """Put at each name the file that was written as its value, replacing atomically. Returns those that failed.

        The others must then survive a power cut. After a failed sync, nothing more can be placed.
        """


@runtime_checkable
class LocalStore(Protocol):
    """A store whose files this process can open."""

    def opened(self, name: str, size: int) -> AbstractAsyncContextManager[tuple[int, bytes]]:
        """A file's descriptor, and a sample from all over it. A file of another size is a FileError."""


class Store(Protocol):
    group_bytes: int
    """How many bytes of small files to give `read_many` or `write_many` at a time."""
    metered: bool
    """Whether requests cost money, so that an idle site must hardly make any."""

    @property
    def marker_pause(self) -> float:
        """For how many seconds a busy site should leave the marker as it is."""

    async def read_marker(self) -> Marker | None: ...

    async def write_marker(self, marker: Marker, *, update: bool = False) -> None:
        """Write the marker, and make the store if there is none.

        With `update` nothing is made, since a mount may have been lost just now. Updating must work on a full disk,
        since purging waits for it.
        """

    async def check(self) -> None:
        """Raise unless the store is this site's. A metered store may go by a recent `read_marker`."""

    async def close(self) -> None: ...

    def writer(self) -> AbstractAsyncContextManager[FileWriter]:
        """Begin writing. Callers use `drafts_in`, which hashes whatever is written."""

    def read(self, name: str, start: int = 0, stop: int | None = None) -> AsyncGenerator[bytes]: ...

    async def read_many(self, files: Sequence[tuple[str, int]]) -> list[bytes | FileError]:
        """Read small files whole, given their names and sizes. A file of another size is a FileError."""

    async def checksums(self, names: Sequence[str], cached_will_do: Collection[str] = ()) -> list[str | FileError]:
        """Read every byte of each file from the medium itself, and return its SHA-256.

        Only this returns `NoAnswer`, so that one such file need not hold up the rest. Other methods raise its problem.
        """

    async def remove(self, names: Sequence[str]) -> dict[str, FileError]:
        """Remove these files, and return those that could not be. A name that is already gone is no error."""

    def names(self) -> AsyncIterator[list[str]]:
        """Every file but the marker and unfinished ones. One that is not where a blob would be is named by its path."""

    async def present(self, names: Sequence[str]) -> list[str]: ...

    async def sweep(self, useless: Callable[[Sequence[str]], Awaitable[list[str]]]) -> None:
        """Remove what dead writers have left, and the partials that `useless` picks unless a writer has one open."""
