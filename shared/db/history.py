"""Finding and listing the versions of keys, each key's newest first."""

from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple
from uuid import UUID

from sqlalchemy import ColumnElement, Executable, Integer, Uuid, bindparam, case, false, func, select, tuple_

from shared.db.blob_rows import HELD, IN_TRASH, KEPT, LIVE, VERSION, VERSION_OR_MARKER, select_columns, select_view
from shared.db.catalog import Catalog, StoredBlob
from shared.db.columns import Time, among, among_given, given_keys, unindexed, with_ids
from shared.db.cursors import decode_cursor, encode_cursor
from shared.db.engine import Connection, Database, as_dicts
from shared.db.key_walk import LIVE_KEYS, KeyRange, KeySource, first_keys, keys_with
from shared.db.tables import blobs
from shared.wire.blobs import Page
from shared.wire.errors import GeoblobError
from shared.wire.keys import check_any_key
from shared.wire.versions import Version, VersionedBlob, VersionState

NULL_VERSION = "null"
"""Names the one version of a key that was written while its type had no versioning."""
VersionName = tuple[str, UUID | str | None]
"""A key, and one of its versions: an id, `null`, or None for the live blob."""

_row = blobs.c
_NEVER = datetime(9999, 1, 1, tzinfo=UTC)
_ORDER = ("key", "id")
_OF_TYPE = _row.type == bindparam("of_type")
_MOST = bindparam("most", type_=Integer)
_NEWEST_FIRST = (_row.deleted_at.desc(), _row.id.desc())
_STATE = case((LIVE, VersionState.LIVE), (VERSION_OR_MARKER, VersionState.VERSION), else_=VersionState.TRASH)


class Entry(Version, VersionedBlob):
    """A live blob, a version or a delete marker, with what it takes to decide on it."""

    is_marker: bool
    revision: int
    changed_at: datetime
    locked: bool
    promised_until: datetime | None


class StoredVersion(StoredBlob):
    is_marker: bool
    missing: bool
    live_since: datetime

    def as_it_was(self) -> "StoredVersion":
        """With the time at which it got its key, in place of that at which it lost it."""
        times = dict.fromkeys(("changed_at", "last_modified"), self.live_since) if self.deleted_at else {}
        return self.model_copy(update=times)


_ENTRIES = select_view(Entry, state=_STATE)
_LIVE_ENTRIES = _ENTRIES.where(_OF_TYPE, among_given(_row.key, "keys"), LIVE)
_NULL_ENTRIES = _ENTRIES.where(_OF_TYPE, among_given(_row.key, "keys"), VERSION_OR_MARKER, ~_row.versioned)
VERSION_KEYS, TRASH_KEYS = keys_with(VERSION_OR_MARKER), keys_with(IN_TRASH)


class Kinds(NamedTuple):
    """Which rows a listing has: where their keys come from, and which rows of those keys are meant."""

    sources: Sequence[KeySource]
    of_keys: Executable
    rest_of_key: Executable

    @classmethod
    def of(cls, sources: Sequence[KeySource], *past: ColumnElement[bool]) -> "Kinds":
        given = given_keys()
        rows = select_columns("id").where(_OF_TYPE, *past).order_by(*_NEWEST_FIRST).limit(_MOST)
        of_key = func.array(rows.where(_row.key == given.c.key).correlate(given).scalar_subquery())
        older = tuple_(_row.deleted_at, _row.id) < tuple_(bindparam("time", type_=Time), bindparam("id", type_=Uuid))
        rest = rows.where(_row.key == bindparam("of_key"), _row.deleted_at <= bindparam("time"), older)
        return cls(sources, select(func.unnest(of_key)).select_from(given).limit(_MOST), rest)


WITH_MARKERS = Kinds.of([LIVE_KEYS, VERSION_KEYS], VERSION_OR_MARKER)
WITHOUT_LIVE = WITH_MARKERS._replace(sources=[VERSION_KEYS])
ONLY_LIVE = Kinds.of([LIVE_KEYS], VERSION_OR_MARKER, false())
BLOBS = Kinds.of([LIVE_KEYS, VERSION_KEYS], VERSION_OR_MARKER, unindexed(VERSION))
WITH_TRASH = Kinds.of([LIVE_KEYS, VERSION_KEYS, TRASH_KEYS], ~LIVE, unindexed(VERSION | (IN_TRASH & HELD)))


async def entries(
    db: Database, type: str, keys: KeyRange, after: UUID | None, most: int, kinds: Kinds = WITH_MARKERS
) -> list[Entry]:
    """The first rows of the range, with only some of each group. `after` is the last one of `keys.after` so far."""
    async with db.snapshot() as connection:
        if kinds is WITH_TRASH:  # its index has the time, but not the id that settles a tie
            await connection.exec_driver_sql("SET LOCAL enable_incremental_sort = on")
        found = await _rest_of_key(connection, type, keys, after, most, kinds) if after else []
        while len(found) < most and (names := await first_keys(connection, type, keys, most, *kinds.sources)):
            found += await _of_keys(connection, type, names, most - len(found), kinds, keys)
            if len(names) < most:
                break
            keys = keys._replace(after=names[-1])
    return found[:most]


async def _of_keys(
    connection: Connection, type: str, names: list[str], most: int, kinds: Kinds, keys: KeyRange
) -> list[Entry]:
    plain = [name for name in names if not keys.group_of(name)]
    ids = list(await connection.scalars(kinds.of_keys, {"of_type": type, "keys": plain, "most": most}))
    if groups := [name for name in names if keys.group_of(name)]:
        ids += [entry.id for entry in await newest_versions(connection, type, groups)]
    live = await live_entries(connection, type, names) if LIVE_KEYS in kinds.sources else []
    found = sorted([*live, *await _by_ids(connection, ids)], key=lambda entry: entry.key)
    return list({keys.group_of(entry.key) or entry.id: entry for entry in found}.values())[:most]


async def _rest_of_key(
    connection: Connection, type: str, keys: KeyRange, after: UUID, most: int, kinds: Kinds
) -> list[Entry]:
    """The rows of `keys.after` that are older than the row `after`.

    A client may have deleted the rows that it has seen. An older one is then live, and is listed first.
    """
    known = [entry for entry in await _by_ids(connection, [after]) if (entry.type, entry.key) == (type, keys.after)]
    if not known or keys.group_of(keys.after) or not keys.has(keys.after):
        return []
    [last] = known
    parameters = {"of_type": type, "of_key": last.key, "time": last.deleted_at or _NEVER, "id": last.id}
    rest = await _by_ids(connection, (await connection.scalars(kinds.rest_of_key, parameters | {"most": most})).all())
    if kinds is WITH_MARKERS and last.state == VersionState.TRASH:
        live = await live_entries(connection, type, [last.key])
        return [*(entry for entry in live if entry.live_since >= last.changed_at), *rest]
    return rest


async def _by_ids(connection: Connection, ids: Sequence[UUID]) -> list[Entry]:
    """In the order of the ids."""
    found = {entry.id: entry for entry in await _read(connection, _ENTRIES.where(among(_row.id, ids)))} if ids else {}
    return [found[id] for id in ids if id in found]


async def _read(connection: Connection, query: Executable, **parameters: Any) -> list[Entry]:
    return [Entry(**row) for row in as_dicts((await connection.execute(query, parameters)).all())]


async def live_entries(connection: Connection, type: str, keys: Sequence[str]) -> list[Entry]:
    return await _read(connection, _LIVE_ENTRIES, of_type=type, keys=keys)


async def null_versions(connection: Connection, type: str, keys: Sequence[str]) -> list[Entry]:
    """The versions and markers of these keys that S3 calls `null`. Live blobs are left out."""
    return await _read(connection, _NULL_ENTRIES, of_type=type, keys=keys)


async def newest_versions(
    connection: Connection, type: str, keys: Sequence[str], but: Sequence[UUID] = ()
) -> list[Entry]:
    """Each key's newest version or marker, apart from the live blob and from these."""
    given = given_keys()
    of_key = select(_row.id).where(_row.type == type, _row.key == given.c.key, VERSION_OR_MARKER, ~among(_row.id, but))
    newest = of_key.order_by(*_NEWEST_FIRST).limit(1).correlate(given).scalar_subquery()
    ids = await connection.scalars(select(newest).select_from(given), {"keys": keys})
    return await _by_ids(connection, [id for id in ids if id])


async def named(connection: Connection, type: str, versions: Sequence[VersionName]) -> list[Entry | None]:
    """For each key and version, the entry if there is one. No version stands for the live blob."""
    found: list[Entry] = []
    if ids := [version for _, version in versions if isinstance(version, UUID)]:
        found += await _read(connection, _ENTRIES.where(with_ids(blobs, ids, _row.type == type, KEPT | _row.is_marker)))
    if keys := [key for key, version in versions if not isinstance(version, UUID)]:
        found += await null_versions(connection, type, keys) + await live_entries(connection, type, keys)
    known: dict[VersionName, Entry] = {(entry.key, entry.id): entry for entry in found}
    known |= {(entry.key, NULL_VERSION): entry for entry in found if not entry.versioned}
    known |= {(entry.key, None): entry for entry in found if not entry.deleted_at}
    return [known.get(name) for name in versions]


async def find_version(catalog: Catalog, type: str, key: str, version: UUID | str) -> StoredVersion | None:
    """A key's live blob, version or marker, by its id."""

    async def look() -> StoredVersion | None:
        async with catalog.db.snapshot() as connection:
            [entry] = await named(connection, type, [(check_any_key(key), version)])
        return (await catalog.by_ids(StoredVersion, [entry.id]))[0].as_it_was() if entry else None

    await catalog.check_type(type)
    return await look() or (None if await catalog.confirm_absence(f"that version of {type}/{key}") else await look())


def no_such_version(type: str, key: str, version: UUID | str) -> GeoblobError:
    return GeoblobError("not_found", f"{type}/{key} has no version {version}. It may be in the trash.")


async def versions_page(
    catalog: Catalog, type: str, keys: KeyRange, cursor: str | None, limit: int, *, trash: bool
) -> Page[Version]:
    await catalog.check_type(type)
    key, id = decode_cursor(cursor, _ORDER) if cursor else ("", None)
    keys, after = keys._replace(after=str(key)), id if isinstance(id, UUID) else None
    found = await entries(catalog.db, type, keys, after, limit + 1, WITH_TRASH if trash else BLOBS)
    items = [Version(**vars(entry)) for entry in found[:limit]]
    return Page(items=items, next_cursor=encode_cursor(items[-1], _ORDER) if found[limit:] else None)


async def batches(db: Database, type: str, keys: KeyRange, size: int, kinds: Kinds) -> AsyncIterator[list[Entry]]:
    """The whole listing, holding no connection between batches."""
    after = None
    while found := await entries(db, type, keys, after, size, kinds):
        yield found
        if len(found) < size:
            return
        keys, after = keys._replace(after=found[-1].key), found[-1].id
