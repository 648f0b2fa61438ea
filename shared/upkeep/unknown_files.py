"""Finding files in the store that no row knows. They are reported and never removed: one may be a last copy."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from uuid import UUID

import structlog
from sqlalchemy import ColumnElement

from shared.db.blob_rows import select_columns
from shared.db.columns import among
from shared.db.engine import Database
from shared.db.tables import blobs
from shared.db.uploads import part_files_among
from shared.site import Site
from shared.store.contract import Store
from shared.wire.errors import GeoblobError, printable
from shared.wire.failures import NOT_BLOBS

_DAY = 24 * 3600
_MOST_TRACKED = 10_000

log = structlog.get_logger()


async def without_row(db: Database, names: Sequence[str], *only: ColumnElement[bool]) -> list[str]:
    ids = []
    for name in names:
        with suppress(ValueError):
            ids.append(UUID(name[:36]))
    query = select_columns("file_name").where(among(blobs.c.id, ids), *only)
    known = {name for (name,) in await db.fetch(query)} if ids else set()
    return [name for name in names if name not in known]


async def unknown_among(db: Database, names: Sequence[str]) -> list[str]:
    unknown = await without_row(db, names, blobs.c.purged_at.is_(None))
    parts = await part_files_among(db, [name for name in unknown if name.isascii()]) if unknown else set()
    return [name for name in unknown if name not in parts]


def _is_foreign(name: str) -> bool:
    """Whether a file lies where geoblob puts none."""
    return "/" in name


class UnknownFiles:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._walk_every = max(site.settings.reverify_every, _DAY)
        self._store_changed = site.store_changed.listen()
        self._just_walked = self._has_warned = False
        self._candidates: list[str] = []
        self._untracked = 0
        self._next_walk = self._next_refresh = 0.0
        self.names: list[str] = []

    async def step(self) -> None:
        """Walk the store if that is due. A blob's name is reported a step later: it may be on its way in or out."""
        store = self._site.store
        if self._store_changed.is_set():
            self._next_walk, self._store_changed = 0, self._site.store_changed.listen()
        await self._confirm(store if self._just_walked or not store.metered else None)
        self._just_walked = False
        if time.monotonic() >= self._next_walk:
            if store.metered:  # a walk that fails late must not be paid for again at once
                self._next_walk = time.monotonic() + _DAY / 24
            await self._walk(store)
            self._next_walk, self._just_walked = time.monotonic() + self._walk_every, True

    async def refresh(self) -> None:
        """Look whether the files are still there, for someone who may just have removed them."""
        store = self._site.store
        if self._site.unknown_file_count and not self._just_walked and time.monotonic() >= self._next_refresh:
            self._next_refresh = time.monotonic() + (60 if store.metered else 0)
            with suppress(GeoblobError):
                await self._confirm(store)

    async def _confirm(self, store: Store | None) -> None:
        """Drop the candidates that have got a row and, given the store, those that are gone."""
        candidates = self._candidates
        present = await store.present(candidates) if store else candidates
        cleared = set(candidates).difference(await unknown_among(self._site.db, present))
        self._candidates = [name for name in self._candidates if name not in cleared]  # another check may have ended
        if not self._candidates and self._untracked:
            self._next_walk = 0
        count = len(self._candidates) + self._untracked
        self._report(self._candidates, count)

    def _report(self, names: Sequence[str], count: int) -> None:
        self.names = [printable(name) for name in names]
        if not self._has_warned and (foreign := next(filter(_is_foreign, self.names), None)):
            log.warning("the store holds files that are not blobs", first=foreign, next=NOT_BLOBS)
            self._has_warned = True
        elif count > self._site.unknown_file_count and self.names:
            log.warning("files that no row knows", count=count, first=self.names[0])
        self._site.unknown_file_count = count

    async def _walk(self, store: Store) -> None:
        candidates: list[str] = []
        count = 0
        async for names in store.names():
            started = time.monotonic()
            unknown = await unknown_among(self._site.db, names)
            candidates += unknown[: _MOST_TRACKED - len(candidates)]
            count += len(unknown)
            if not self._site.unknown_file_count and (foreign := list(filter(_is_foreign, unknown))):
                self._candidates = foreign
                self._report(foreign, len(foreign))  # at once, since whoever has just started the site is looking
            await asyncio.sleep(4 * (time.monotonic() - started))  # it has all day
        self._candidates, self._untracked = candidates, count - len(candidates)
