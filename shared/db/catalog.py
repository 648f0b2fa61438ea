"""Finding and listing a site's blobs."""

import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from datetime import datetime, timedelta
from functools import cache, partial
from typing import TypeVar
from uuid import UUID

from sqlalchemy import ColumnElement, Executable, Table, and_, bindparam, or_, select, true, tuple_

from shared.db.columns import among, unindexed, with_ids
from shared.db.cursors import decode_cursor, encode_cursor
from shared.db.engine import AnyRow, Database, as_dicts
from shared.db.schema import Schema
from shared.wire.admin import BlobType
from shared.wire.blobs import Blob, Page
from shared.wire.errors import GeoblobError
from shared.wire.keys import TYPE_NAME, check_key, check_prefix
from shared.wire.recovery import Selection
from shared.wire.replication import BATCH_COUNT

View = TypeVar("View", bound=Blob)


class StoredBlob(Blob):
    """A blob with what it takes to serve it."""

    deleted_at: datetime | None
    file_name: str
    readable: bool
    suspect: bool | None
    last_modified: datetime


def under_prefix(blobs: Table, prefix: str) -> ColumnElement[bool]:
    """Whole segments only. It is a range, so that an index serves it: "0" is the byte after "/"."""
    if not (prefix := check_prefix(prefix)):
        return true()
    key = blobs.c.key
    return and_(key >= prefix, key < f"{prefix}0", or_(key == prefix, key >= f"{prefix}/"))


def selected(blobs: Table, selection: Selection) -> ColumnElement[bool]:
    return and_(
        true() if selection.type is None else blobs.c.type == selection.type,
        true() if selection.key is None else blobs.c.key == check_key(selection.key),
        under_prefix(blobs, selection.prefix or ""),
    )


@cache
def _live_blob(schema: Schema, view: type[Blob]) -> Executable:
    row = schema.blobs.c
    return schema.select(view).where(
        row.type == bindparam("of_type"), row.key == bindparam("of_key"), row.deleted_at.is_(None)
    )


class Catalog:
    def __init__(self, db: Database, schema: Schema, confirm_absence: Callable[[str], Awaitable[bool]]) -> None:
        self._db = db
        self._confirm_absence = confirm_absence
        self.schema = schema
        self._all_types = select(schema.types).order_by(schema.types.c.name)
        self._known_types: set[str] = set()

    async def types(self) -> list[BlobType]:
        return [BlobType(**row) for row in as_dicts(await self._db.fetch(self._all_types))]

    def forget_types(self) -> None:
        """Only a restore of the database removes a type."""
        self._known_types = set()

    async def check_type(self, name: str) -> None:
        if name not in self._known_types:
            await self._load_types()
        if name not in self._known_types and not await self._confirm_absence(f"the type {name[:80]!r}"):
            await self._load_types()
        if name not in self._known_types:
            hint = f"`geoblob types add {name}` makes it" if re.fullmatch(TYPE_NAME, name) else "see `geoblob types`"
            raise GeoblobError("unknown_type", f"There is no type {name[:80]!r}; {hint}.")

    async def _load_types(self) -> None:
        self._known_types = {known.name for known in await self.types()}

    async def selected(self, selection: Selection) -> ColumnElement[bool]:
        """Refuses an unknown type and a bad key."""
        if selection.type is not None:
            await self.check_type(selection.type)
        return selected(self.schema.blobs, selection)

    async def live(self, view: type[View], type: str, key: str) -> View | None:
        await self.check_type(type)
        rows = await self._db.fetch(_live_blob(self.schema, view), of_type=type, of_key=check_key(key))
        return view(**rows[0]._mapping) if rows else None

    async def by_ids(self, view: type[View], ids: Sequence[UUID], *only: ColumnElement[bool]) -> list[View]:
        """Live or not."""
        rows = await self._db.fetch(self.schema.select(view).where(with_ids(self.schema.blobs, ids, *only)))
        return [view(**row) for row in as_dicts(rows)]

    async def which_of(self, ids: Sequence[UUID], *only: ColumnElement[bool]) -> list[UUID]:
        query = self.schema.select_columns("id").where(with_ids(self.schema.blobs, ids, *only))
        return [id for (id,) in await self._db.fetch(query)]

    async def by_keys(self, type: str, keys: Sequence[str], *columns: str) -> dict[str, AnyRow]:
        """These columns of each key's live blob."""
        await self.check_type(type)
        row = self.schema.blobs.c
        live = (row.type == type, among(row.key, keys), row.deleted_at.is_(None))
        return {
            blob.key: blob for blob in await self._db.fetch(self.schema.select_columns("key", *columns).where(*live))
        }

    async def ids_of(self, type: str, keys: Sequence[str]) -> list[UUID]:
        found = await self.by_keys(type, keys, "id")
        if missing := [key for key in keys if key not in found]:
            raise GeoblobError("not_found", f"There is no blob {type}/{missing[0]}.")
        return [blob.id for blob in found.values()]

    async def find(self, view: type[View], type: str, key: str) -> View:
        """The key's live blob, or the error that explains why there is none."""
        if blob := await self.live(view, type, key):
            return blob
        if not await self._confirm_absence(f"{type}/{key}") and (blob := await self.live(view, type, key)):
            return blob
        row = self.schema.blobs.c
        tombstones = select(row.replaced).where(row.type == type, row.key == key, row.deleted_at.is_not(None))
        last = await self._db.fetch(tombstones.order_by(row.deleted_at.desc()).limit(1))
        if last and last[0].replaced:
            raise GeoblobError("blob_unavailable", f"{type}/{key} was replaced, and its successor is not here yet.")
        raise GeoblobError("not_found", f"There is no blob {type}/{key}.")

    async def shares_its_second(self, blob: StoredBlob) -> bool:
        """Whether the key's previous blob may have had the same Last-Modified, which has no fractions."""
        row, second = self.schema.blobs.c, blob.last_modified.replace(microsecond=0)
        # Until its delete, a blob of revision 2 had only ever been created.
        written_then = (row.created_at >= second) | (row.revision != 2)
        deleted_then = (row.deleted_at >= second, row.deleted_at < second + timedelta(seconds=1))
        earlier = select(row.id).where(row.type == blob.type, row.key == blob.key, *deleted_then, written_then)
        return bool(await self._db.fetch(earlier.limit(1)))

    async def page(
        self, view: type[View], type: str, prefix: str, cursor: str | None, limit: int, *only: ColumnElement[bool]
    ) -> Page[View]:
        """Live blobs in order of key. `only` may be true of few of them."""
        live = await self._live_under(type, prefix)
        list_them = partial(self.listing, view, ("key",), cursor, limit, *live, *only, sparse=bool(only))
        page = await list_them()
        is_absent = not (page.items or cursor or only)
        if is_absent and prefix and not await self._confirm_absence(f"anything under {type}/{prefix}"):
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
        """`order` names columns that are unique together among the rows. Unless `sparse`, an index must serve it."""
        columns = [self.schema.blobs.c[name] for name in order]
        query = self.schema.select(view).where(*only)
        if cursor:
            after = decode_cursor(cursor, order)
            start = columns[0] >= after[0]  # an index cannot always start at the pair
            query = query.where(start, tuple_(*columns) > after)
        rows = await (self._db.search if sparse else self._db.fetch)(query.order_by(*columns).limit(limit + 1))
        items = [view(**row) for row in as_dicts(rows[:limit])]
        return Page(items=items, next_cursor=encode_cursor(items[-1], order) if len(rows) > limit else None)

    async def pages(
        self, view: type[View], type: str, prefix: str, *only: ColumnElement[bool]
    ) -> AsyncGenerator[list[View]]:
        """The whole listing, holding no connection between pages."""
        async for page in self.walk(view, ("key",), *await self._live_under(type, prefix), unindexed(*only)):
            yield page

    async def walk(
        self, view: type[View], order: Sequence[str], *only: ColumnElement[bool]
    ) -> AsyncGenerator[list[View]]:
        """Every page of a `listing`."""
        cursor = None
        while True:
            page = await self.listing(view, order, cursor, BATCH_COUNT, *only)
            yield page.items
            if not (cursor := page.next_cursor):
                return

    async def _live_under(self, type: str, prefix: str) -> list[ColumnElement[bool]]:
        await self.check_type(type)
        blobs = self.schema.blobs
        return [blobs.c.type == type, blobs.c.deleted_at.is_(None), under_prefix(blobs, prefix)]
