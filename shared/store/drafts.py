"""Writing into any store: bytes are hashed on their way, and stay only if a row comes to refer to them."""

import asyncio
import errno
import os
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import aclosing, asynccontextmanager, suppress
from typing import NamedTuple

from shared.store.contract import FileError, FileWriter, StagingWriter, Store, WrongBytes
from shared.store.hashing import Hasher
from shared.tasks import concurrently, in_thread
from shared.units import CHUNK
from shared.wire.errors import GeoblobError

_CLEAN_UP_WITHIN = 10
_SMALL_COPIES_AT_ONCE = 24


class Target(NamedTuple):
    """Where bytes are meant to go. The name must be new, unless `sha256` says which bytes alone may go there."""

    name: str
    size: int | None = None
    sha256: str | None = None
    algorithms: Sequence[str] = ()
    """The digests to compute besides SHA-256, by `Hasher`'s names."""


class Draft(NamedTuple):
    """Bytes that are written and hashed, but that no row refers to."""

    name: str
    size: int
    sha256: str
    other_digests: Mapping[str, str] = {}
    is_shared: bool = False
    """Its bytes are another file's. They were not read, so `sha256` is only what they should hash to."""
    is_read_back: bool = False
    """Its file has been read, and has these bytes."""

    @property
    def digests(self) -> dict[str, str]:
        return {"sha256": self.sha256, **self.other_digests}


class _Hasher(Hasher):
    def __init__(self, target: Target, writer: StagingWriter | None) -> None:
        super().__init__(["sha256", *target.algorithms])
        self._name, self._is_read_back = target.name, writer is not None

    def draft(self) -> Draft:
        digests = self.hexdigests()
        return Draft(self._name, self.size, digests.pop("sha256"), digests, is_read_back=self._is_read_back)


class Drafts:
    """One writer's unfinished files. Whatever it has not placed or kept is removed when its context ends."""

    def __init__(self, store: Store, writer: FileWriter) -> None:
        self._store, self._writer = store, writer
        self._staging = writer if isinstance(writer, StagingWriter) else None
        self.folder = self._staging.folder if self._staging else None
        """Where on this machine the drafts wait, if they do."""
        self.to_remove: set[str] = set()
        """Names in the store that no row refers to."""

    async def write(self, target: Target, chunks: AsyncIterable[bytes]) -> Draft:
        return await self._write(target, _Hasher(target, self._staging), chunks)

    async def write_many(self, files: Sequence[tuple[Target, bytes]]) -> list[Draft]:
        drafts = []

        def admitted() -> Iterator[tuple[str, bytes]]:
            for target, content in files:
                (hasher := _Hasher(target, self._staging)).update(content)
                drafts.append(draft := hasher.draft())
                if self._admit(target, draft):
                    yield target.name, content

        await self._writer.write_many(admitted())
        return drafts

    async def resume(self, target: Target, fetch: Callable[[int], AsyncIterable[bytes]]) -> Draft:
        """Like `write`, but it goes on from an earlier attempt if it can. `fetch` is given where to start."""
        hasher = _Hasher(target, self._staging)
        if self._staging:
            async with aclosing(self._staging.resume(target.name, target.size or 0)) as partial:
                async for chunk in partial:
                    await in_thread(hasher.update, chunk)
        return await self._write(target, hasher, fetch(hasher.size))

    async def share(self, target: Target, source: Draft, *, in_pairs: bool = False) -> Draft | None:
        """Make a draft of a file of the store without moving its bytes. None if the store cannot."""
        draft = source._replace(name=target.name, is_shared=True, is_read_back=False)
        is_made = self._admit(target, draft) and await self._writer.share(
            target.name, source.name, source.size, in_pairs
        )
        return draft if is_made else None

    async def link(self, paths: Mapping[str, str]) -> list[os.stat_result | OSError]:
        """Make each name a hard link to a local file, which the caller has hashed."""
        if not self._staging:
            return [OSError(errno.EXDEV, "a bucket has no hard links") for _ in paths]
        return await self._staging.link(paths)

    async def place(self, drafts: Mapping[str, Draft]) -> dict[str, FileError]:
        """Give each draft a blob's name, atomically and durably, and return those that failed."""
        self.to_remove.difference_update(drafts)
        if self._staging:
            return await self._staging.place({name: draft.name for name, draft in drafts.items()})
        return await self._copy({name: draft for name, draft in drafts.items() if name != draft.name})

    async def stage(self, drafts: Sequence[Draft]) -> None:
        """Put drafts durably under their own new names. They are still removed unless they are kept."""
        if self._staging:
            self.to_remove.update(draft.name for draft in drafts)
            for failure in (await self._staging.place({draft.name: draft.name for draft in drafts})).values():
                raise failure

    def keep(self, staged: Iterable[Draft]) -> None:
        self.to_remove.difference_update(draft.name for draft in staged)

    async def make_durable(self, files: Sequence[Draft]) -> list[str]:
        """Make sure of files that have read back right, and return their names. Their writer may not have synced them.

        They are written anew, since after a failed sync a second one succeeds without writing what the first lost.
        """
        failures = await self._copy({file.name: file for file in files}) if self._staging else {}
        copies = {file.name: file for file in files if file.name not in failures}
        failures = await self.place(copies)
        return [name for name in copies if name not in failures]

    async def _write(self, target: Target, hasher: _Hasher, chunks: AsyncIterable[bytes]) -> Draft:
        async def checked() -> AsyncGenerator[bytes]:
            async with aclosing(hasher.passing(chunks)) as hashed:
                async for chunk in hashed:
                    yield chunk
            if not self._admit(target, hasher.draft()):
                raise WrongBytes

        with suppress(WrongBytes):
            async with aclosing(checked()) as content:
                await self._writer.write(target.name, target.size, content)
        return hasher.draft()

    async def _copy(self, sources: Mapping[str, Draft]) -> dict[str, FileError]:
        """Write files of the store again under these names, hashing them before they replace anything."""
        failures: dict[str, FileError] = {}

        async def copy(name: str) -> None:
            source = sources[name]
            try:
                async with aclosing(self._store.read(source.name)) as chunks:
                    if (await self.write(Target(name, source.size, source.sha256), chunks)).sha256 != source.sha256:
                        raise FileError("the store returned other bytes than it was given")
            except FileError as error:
                failures[name] = error

        await concurrently(copy, [name for name in sources if sources[name].size <= CHUNK], _SMALL_COPIES_AT_ONCE)
        await concurrently(copy, [name for name in sources if sources[name].size > CHUNK], 2)
        return failures

    def _admit(self, target: Target, draft: Draft) -> bool:
        """Whether the bytes may go to their name. A new name is this writer's to remove, and a blob's is not."""
        if target.sha256 is None and not self._staging:
            self.to_remove.add(target.name)
        return target.sha256 in (None, draft.sha256)


@asynccontextmanager
async def drafts_in(store: Store) -> AsyncIterator[Drafts]:
    async with store.writer() as writer:
        drafts = Drafts(store, writer)
        try:
            yield drafts
        finally:
            if drafts.to_remove:
                with suppress(GeoblobError, TimeoutError):  # what stays is reported, as a file that no row knows
                    async with asyncio.timeout(_CLEAN_UP_WITHIN):
                        await store.remove(list(drafts.to_remove))
