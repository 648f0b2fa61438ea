"""Finding and listing a site's blobs."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from datetime import datetime, timedelta
from functools import cache, partial
from typing import Any, TypeVar
from uuid import UUID

from sqlalchemy import ColumnElement, Executable, and_, bindparam, or_, select, true, tuple_

from shared.db import types
from shared.db.blob_rows import LIVE, select_columns, select_view
from shared.db.columns import among, among_given, unindexed, with_ids
from shared.db.cursors import decode_cursor, encode_cursor
from shared.db.engine import AnyRow, Database, as_dicts
from shared.db.tables import blobs
from shared.tasks import Lookups
from shared.wire.admin import TypeRecord
from shared.wire.blobs import Blob, Page
from shared.wire.errors import GeoblobError
from shared.wire.keys import check_any_key, check_key, check_prefix
from shared.wire.recovery import Selection
from shared.wire.replication import BATCH_COUNT
from shared.wire.versions import VersionedBlob

View = TypeVar("View", bound=Blob)

_row = blobs.c
_OF_KEY = (_row.type == bindparam("of_type"), _row.key == bindparam("of_key"))
_LAST_TOMBSTONE = select(_row.replaced).where(*_OF_KEY, ~LIVE).order_by(_row.deleted_at.desc()).limit(1)
_SUCCESSOR_WITHIN = 10
_TYPE_TRUSTED_FOR = 1


class StoredBlob(VersionedBlob):
    """A blob with what it takes to serve it."""

    deleted_at: datetime | None
    file_name: str
    readable: bool
    suspect: bool
    last_modified: datetime
    changed_at: datetime
    position: int | None

    @property
    def is_sound(self) -> bool:
        """Whether this site has a copy that has neither failed its verification nor come under suspicion."""
        return self.readable and not self.suspect


def under_prefix(prefix: str) -> ColumnElement[bool]:
    """The keys under a prefix of whole segments, as a range that an index serves: "0" is the byte after "/"."""
    if not (prefix := check_prefix(prefix)):
        return true()
    key = blobs.c.key
    return and_(key >= prefix, key < f"{prefix}0", or_(key == prefix, key >= f"{prefix}/"))


def live_in_folder(type: str, folder: str) -> list[ColumnElement[bool]]:
    """The live blobs whose keys start with `folder`, which ends in a slash or is empty. No other row is read."""
    return [_row.type == type, LIVE, *([_row.key >= folder, _row.key < f"{folder[:-1]}0"] if folder else [])]


def selected(selection: Selection) -> ColumnElement[bool]:
    return and_(
        true() if selection.type is None else blobs.c.type == selection.type,
        true() if selection.key is None else blobs.c.key == check_any_key(selection.key),
        under_prefix(selection.prefix or ""),
    )


@cache
def _live_blobs(view: type[Blob]) -> Executable:
    return select_view(view).where(_row.type == bindparam("of_type"), among_given(_row.key, "keys"), LIVE)


class Catalog:
    def __init__(
        self, db: Database, confirm_absence: Callable[[str], Awaitable[bool]], hears_news: Callable[[], bool]
    ) -> None:
        self.db = db
        self.confirm_absence, self._hears_news = confirm_absence, hears_news
        self._types_seen_at: dict[str, float] = {}
        self._live_rows: dict[tuple[type[Blob], str], Lookups[str, dict[str, Any]]] = {}

    async def types(self) -> list[TypeRecord]:
        async with self.db.autocommit() as connection:
            return await types.listed(connection)

    async def type_named(self, name: str) -> TypeRecord:
        """The type as it is now. Raises if there is none."""
        self._types_seen_at.pop(name, None)
        async with self.db.autocommit() as connection:
            found = await types.named(connection, name)
        if not found:
            await self.confirm_absence(f"the type {name[:80]!r}")
            async with self.db.autocommit() as connection:
                found = await types.require(connection, name)
        self._types_seen_at[name] = time.monotonic()
        return found

    async def check_type(self, name: str) -> None:
        """Raise if there is no such type. One that was removed a moment ago may pass, so a commit checks again."""
        if time.monotonic() - self._types_seen_at.get(name, -math.inf) > _TYPE_TRUSTED_FOR:
            await self.type_named(name)

    async def selected(self, selection: Selection) -> ColumnElement[bool]:
        """The condition for a selection. It refuses an unknown type and a bad key."""
        if selection.type is not None:
            await self.check_type(selection.type)
        return selected(selection)

    async def live(self, view: type[View], type: str, key: str) -> View | None:
        await self.check_type(type)
        if (view, type) not in self._live_rows:
            self._live_rows[view, type] = Lookups(partial(self._rows_by_key, view, type))
        row = await self._live_rows[view, type].get(check_any_key(key))
        return view(**row) if row else None

    async def live_blobs(self, view: type[View], type: str, keys: list[str]) -> dict[str, View]:
        """The live blob of each of these keys that has one."""
        return {key: view(**row) for key, row in (await self._rows_by_key(view, type, keys)).items()}

    async def _rows_by_key(self, view: type[Blob], type: str, keys: list[str]) -> dict[str, dict[str, Any]]:
        return {row["key"]: row for row in as_dicts(await self.db.fetch(_live_blobs(view), of_type=type, keys=keys))}

    async def by_ids(self, view: type[View], ids: Sequence[UUID], *only: ColumnElement[bool]) -> list[View]:
        """The blobs with these ids, live or not."""
        rows = await self.db.fetch(select_view(view).where(with_ids(blobs, ids, *only)))
        return [view(**row) for row in as_dicts(rows)]

    async def which_of(self, ids: Sequence[UUID], *only: ColumnElement[bool]) -> list[UUID]:
        query = select_columns("id").where(with_ids(blobs, ids, *only))
        return [id for (id,) in await self.db.fetch(query)]

    async def by_keys(self, type: str, keys: Sequence[str], *columns: str) -> dict[str, AnyRow]:
        """These columns of each key's live blob."""
        await self.check_type(type)
        live = (_row.type == type, among(_row.key, keys), LIVE)
        return {blob.key: blob for blob in await self.db.fetch(select_columns("key", *columns).where(*live))}

    async def ids_of(self, type: str, keys: Sequence[str]) -> list[UUID]:
        found = await self.by_keys(type, keys, "id")
        if missing := [key for key in keys if key not in found]:
            raise GeoblobError("not_found", f"There is no blob {type}/{missing[0]}.")
        return [blob.id for blob in found.values()]

    async def find(self, view: type[View], type: str, key: str) -> View:
        """The key's live blob, or the error that explains why there is none."""
        if blob := await self.live(view, type, key):
            return blob
        if not await self.confirm_absence(f"{type}/{key}") and (blob := await self.live(view, type, key)):
            return blob
        # A successor that is itself being replaced is out of the feed for a moment.
        deadline = time.monotonic() + _SUCCESSOR_WITHIN
        while (last := await self.db.fetch(_LAST_TOMBSTONE, of_type=type, of_key=key)) and last[0].replaced:
            if blob := await self.live(view, type, key):
                return blob
            if not self._hears_news() or time.monotonic() > deadline:
                raise GeoblobError("blob_unavailable", f"{type}/{key} was replaced, and its successor is not here yet.")
            await asyncio.sleep(0.05)
        raise GeoblobError("not_found", f"There is no blob {type}/{check_key(key)}.")

    async def shares_its_second(self, blob: StoredBlob) -> bool:
        """Whether the key's previous blob may have had the same Last-Modified, which has no fractions."""
        second = blob.last_modified.replace(microsecond=0)
        # Until its delete, a blob of revision 2 had only ever been created.
        written_then = (_row.created_at >= second) | (_row.revision != 2)
        deleted_then = (_row.deleted_at >= second, _row.deleted_at < second + timedelta(seconds=1))
        earlier = select(_row.id).where(_row.type == blob.type, _row.key == blob.key, *deleted_then, written_then)
        return bool(await self.db.fetch(earlier.limit(1)))

    async def page(
        self, view: type[View], type: str, prefix: str, cursor: str | None, limit: int, *only: ColumnElement[bool]
    ) -> Page[View]:
        """Live blobs in order of key. `only` may be true of few of them."""
        live = await self._live_under(type, prefix)
        list_them = partial(self.listing, view, ("key",), cursor, limit, *live, *only, sparse=bool(only))
        page = await list_them()
        is_absent = not (page.items or cursor or only)
        if is_absent and prefix and not await self.confirm_absence(f"anything under {type}/{prefix}"):
            return await list_them()
        return page

    async def listing(
        self,
        view: type[View],
        order: Sequence[str],
        cursor: str | None,
        limit: int,
        *only: ColumnElement[bool],
        sparse: bool = False,
    ) -> Page[View]:
        """One page in `order`, whose columns must be unique together. Unless `sparse`, an index must serve it."""
        columns = [blobs.c[name] for name in order]
        query = select_view(view).where(*only)
        if cursor:
            after = decode_cursor(cursor, order)
            start = columns[0] >= after[0]  # an index cannot always start at the pair
            query = query.where(start, tuple_(*columns) > after)
        rows = await (self.db.search if sparse else self.db.fetch)(query.order_by(*columns).limit(limit + 1))
        items = [view(**row) for row in as_dicts(rows[:limit])]
        return Page(items=items, next_cursor=encode_cursor(items[-1], order) if len(rows) > limit else None)

    async def pages(
        self, view: type[View], type: str, prefix: str, *only: ColumnElement[bool]
    ) -> AsyncGenerator[list[View]]:
        """The whole listing, holding no connection between pages."""
        async for page in self.walk(view, ("key",), *await self._live_under(type, prefix), unindexed(*only)):
            yield page

    async def walk(
        self, view: type[View], order: Sequence[str], *only: ColumnElement[bool], sparse: bool = False
    ) -> AsyncGenerator[list[View]]:
        """Every page of a `listing`."""
        cursor = None
        while True:
            page = await self.listing(view, order, cursor, BATCH_COUNT, *only, sparse=sparse)
            yield page.items
            if not (cursor := page.next_cursor):
                return

    async def _live_under(self, type: str, prefix: str) -> list[ColumnElement[bool]]:
        await self.check_type(type)
        return [blobs.c.type == type, LIVE, under_prefix(prefix)]
