"""The contract of a store.

A failure of the whole store raises GeoblobError, with a code that starts with `store_`. A failure of one file is a
FileError, so that callers can tell a problem of the site from a problem of a blob. Nothing is written or removed, and
no file is called missing, unless the store's marker names this site.
"""

from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Collection,
    Iterable,
    Mapping,
    Sequence,
)
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol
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


class Target(NamedTuple):
    """Where bytes are meant to go.

    A store that cannot rename writes there at once. So the name must be new, unless `sha256` is given: then only
    bytes that match it may go there.
    """

    name: str
    size: int | None = None
    sha256: str | None = None


class Draft(NamedTuple):
    """Bytes that are written and hashed, but that no row refers to."""

    name: str
    """The name that the file will have in the store."""
    size: int
    sha256: str
    handle: str


class Drafts(Protocol):
    """One writer's unfinished files. Whatever it has not placed or kept is removed when its context ends."""

    async def write(self, target: Target, chunks: AsyncIterable[bytes]) -> Draft: ...

    async def write_many(self, files: Sequence[tuple[Target, bytes]]) -> list[Draft]: ...

    async def resume(self, target: Target, fetch: Callable[[int], AsyncIterable[bytes]]) -> Draft:
        """Like `write`, but what has arrived may outlive the context, as a partial, unless it proves to be wrong.

        `fetch` is given the number of bytes that an earlier attempt left, and provides the rest.
        """

    async def link(self, files: Sequence[Draft]) -> list[Draft | OSError]:
        """Make drafts that share the bytes of local files, which the caller has hashed and named by their `handle`.

        For a file that is not on the store's own file system, the error is EXDEV.
        """

    async def spool(self, chunks: AsyncIterable[bytes]) -> Callable[[], AsyncGenerator[bytes]]:
        """Hold bytes that will be no blob, and return the function that reads them."""

    async def sync(self) -> None:
        """Make the drafts durable now. `place` does it anyway; calling it first keeps the wait out of a transaction.

        If a sync fails, the drafts and partials that it was for are thrown away, and nothing more can be placed.
        """

    async def place(self, drafts: Mapping[str, Draft]) -> dict[str, FileError]:
        """Give each draft its name, atomically replacing a file of that name, and return those that failed.

        On return, the others must survive a power cut.
        """

    async def make_durable(self, files: Sequence[Target]) -> list[str]:
        """Make files that are in the store, and have read back right, survive a power cut. Returns the names of those.

        Their writer may have died, or seen its sync fail.
        """

    async def stage(self, drafts: Sequence[Draft]) -> list[Draft]:
        """Like `place`, under their own new names, but they stay drafts until they are kept. Raises if one fails."""

    def keep(self, staged: Iterable[Draft]) -> None: ...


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
        """Makes the store if there is none, unless `update`: a mount may have been lost since the marker was read.

        Updating must work on a full disk, since purging waits for it.
        """

    async def check(self) -> None:
        """Raise unless the store is this site's. A metered store may go by a recent `read_marker`."""

    async def close(self) -> None: ...

    def drafts(self) -> AbstractAsyncContextManager[Drafts]: ...

    def read(self, name: str, start: int = 0, stop: int | None = None) -> AsyncGenerator[bytes]: ...

    async def read_many(self, files: Sequence[tuple[str, int]]) -> list[bytes | FileError]:
        """Read small files whole, given their names and sizes. A file of another size is a FileError."""

    async def checksums(self, names: Sequence[str], cached_will_do: Collection[str] = ()) -> list[str | FileError]:
        """Read every byte of each file from the medium itself, and return its SHA-256.

        Only this returns `NoAnswer`, so that one such file need not hold up the rest. Other methods raise its problem.
        """

    async def remove(self, names: Sequence[str]) -> dict[str, FileError]:
        """Returns those that could not be removed. A name that is already gone is no error."""

    def names(self) -> AsyncIterator[list[str]]:
        """Every file but the marker and the drafts. One that is not where a blob would be is named by its path."""

    async def present(self, names: Sequence[str]) -> list[str]: ...

    async def sweep(self) -> list[str]:
        """Remove the drafts of writers that are dead, and return the names of the partials."""

    async def drop_partials(self, names: Sequence[str]) -> None:
        """Delete these partial downloads, unless a writer still has one locked."""
