"""Changing blobs. Every change happens under its key's lock and clears the row's place in the feed."""

import zlib
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache
from typing import Any, TypeVar
from uuid import UUID

from sqlalchemy import (
    ColumnElement,
    Executable,
    Integer,
    Update,
    bindparam,
    case,
    false,
    func,
    literal,
    null,
    select,
    true,
    update,
)
from sqlalchemy.dialects.postgresql import ARRAY

from primary_service.db import fence
from shared.db import events, locks, requests
from shared.db.blob_rows import (
    LIVE,
    REWOUND_AT,
    VERSION,
    promised_by,
    revived,
    select_view,
    with_states,
    with_states_that_differ,
)
from shared.db.catalog import StoredBlob
from shared.db.columns import Rows, Time, among, among_given
from shared.db.engine import Connection, Database, as_dicts
from shared.db.tables import blobs, states
from shared.wire.blobs import Blob, SyncState
from shared.wire.events import Kind
from shared.wire.locks import Lock
from shared.wire.replication import Offer
from shared.wire.versions import VersionedBlob
from shared.work.moves import lock_rows
from shared.work.sync import sync

# Keys share locks, because PostgreSQL's lock table is small and a batch has thousands of keys.
_KEY_LOCKS = 1024
_COPIED = ("id", "type", "size", "checksum", "deleted_at")
_DESCRIPTION = ("content_type", "metadata", "attributes", "modified_at")
_LOCK = tuple(Lock.model_fields)
_VERSION = ("versioned", *_LOCK)

_lock_number = func.unnest(bindparam("numbers", type_=ARRAY(Integer))).column_valued()
_locks_taken = select(func.count(func.pg_advisory_xact_lock(locks.Lock.KEYS.value, _lock_number))).subquery()
_LOCK_KEYS = select(func.clock_timestamp(), _locks_taken)

_NEW = Rows(blobs, "id", "type", "key", "size", "checksum", "created_at", "created_by", *_DESCRIPTION, *_VERSION)
_born = _NEW.c["created_at"]
_promised = promised_by(_NEW.c["lock_mode"], _NEW.c["retain_until"])
_insert = _NEW.insert(changed_at=_born, deleted_at=bindparam("deleted", type_=Time), promised_until=_promised)
_added = _insert.returning(*(blobs.c[name] for name in _COPIED)).cte("added")
_IN_PLACE = {"state": literal(SyncState.SYNCED, states.c.state.type), "has_copy": true(), "last_synced_at": func.now()}
_ADD = states.insert().from_select([*_COPIED, *_IN_PLACE], select(_added, *_IN_PLACE.values()))
# A copy that was read back as it was written starts where a secondary's download ends.
_READ_BACK = {
    name: value if isinstance(value, ColumnElement) else literal(value, states.c[name].type)
    for name, value in sync.effects("succeed_verified").items()
} | {"verification_checksum": _added.c.checksum}
_ADD_VERIFIED = states.insert().from_select([*_COPIED, *_READ_BACK], select(_added, *_READ_BACK.values()))
# The event shares the statement, which spares every upload a round trip.
_logged = events.RECORD.cte("logged")
_CREATE = {False: _ADD.add_cte(_logged), True: _ADD_VERIFIED.add_cte(_logged)}
_insert_markers = _NEW.insert(
    **dict.fromkeys(("changed_at", "deleted_at", "trashed_at", "purged_at"), _born),
    deleted_by=_NEW.c["created_by"],
    is_marker=true(),
    revision=literal(2),  # that of a deleted blob, so that no secondary takes it for a new one
)
_markers = _insert_markers.returning(*(blobs.c[name] for name in _COPIED)).cte("markers")
_ADD_MARKERS = states.insert().from_select(_COPIED, select(_markers))


class Holder(Lock):
    """As much of a live blob as it takes to take its key away. A bulk change reads these several times as fast."""

    id: UUID
    key: str
    versioned: bool


View = TypeVar("View", Holder, StoredBlob)


@cache
def _holders(view: type[Holder | StoredBlob]) -> Executable:
    return select_view(view).where(blobs.c.type == bindparam("of_type"), among_given(blobs.c.key, "keys"), LIVE)


async def lock_keys(connection: Connection, type: str, keys: Collection[str]) -> datetime:
    """Wait for other writers of these keys, and return a time that is later than all of their changes.

    Raises if the site no longer takes writes.
    """
    numbers = sorted({zlib.crc32(f"{type}/{key}".encode()) % _KEY_LOCKS for key in keys})
    now: datetime = (await connection.execute(_LOCK_KEYS, {"numbers": numbers})).scalar_one()
    await fence.require_none(connection)
    return now


async def lock_all_keys(connection: Connection) -> datetime:
    now: datetime = (await connection.execute(_LOCK_KEYS, {"numbers": list(range(_KEY_LOCKS))})).scalar_one()
    return now


async def holders(
    connection: Connection, view: type[View], type: str, keys: Sequence[str], also_lock: Sequence[UUID] = ()
) -> dict[str, View]:
    """The live blob of each key that has one. Their state rows are locked, which keeps workers and the purge out."""
    rows = await connection.execute(_holders(view), {"of_type": type, "keys": keys})
    found: dict[str, View] = {row["key"]: view(**row) for row in as_dicts(rows.all())}
    await lock_rows(connection, [*(blob.id for blob in found.values()), *also_lock])
    return found


async def kept_or_successors(db: Database, ids: Sequence[UUID]) -> set[UUID]:
    """Those of these blobs that are versions, and for each other one the live blob of its key."""
    asked = blobs.alias().c
    holder = select(blobs.c.id).where(blobs.c.type == asked.type, blobs.c.key == asked.key, LIVE).scalar_subquery()
    standing_for = case((asked.is_version, asked.id), else_=holder)
    return {id for (id,) in await db.fetch(select(standing_for).where(among(asked.id, ids))) if id}


async def create(connection: Connection, new: Sequence[VersionedBlob], *, is_read_back: bool) -> None:
    """Add live blobs, of one type, which one writer made at one time."""
    if new:
        event = events.of_blobs(Kind.BLOB_CREATED, new[0].created_by, new[0].created_at, new)
        await connection.execute(_CREATE[is_read_back], {"deleted": None, **_NEW.of(new), **event})


async def add_deleted(connection: Connection, new: Sequence[VersionedBlob], deleted_at: datetime) -> None:
    if new:
        await connection.execute(_ADD, {"deleted": deleted_at, **_NEW.of(new)})


async def redescribe(connection: Connection, changed: Sequence[Blob], now: datetime, by: str) -> None:
    """Record what may change while the bytes stay. Even with nothing new it is a write, which puts off expiry."""
    if changed:
        new = Rows(blobs, "id", *_DESCRIPTION)
        values = {name: new.c[name] for name in _DESCRIPTION} | _a_change(now)
        await connection.execute(update(blobs).where(blobs.c.id == new.c["id"]).values(values), new.of(changed))
        await events.record_of_blobs(connection, Kind.BLOB_CHANGED, [blob.id for blob in changed], by, now)


async def set_attributes(connection: Connection, id: UUID, attributes: Mapping[str, Any], by: str) -> None:
    """Change attributes alone, such as tags. It is no write of the key, so the blob keeps its time and age."""
    values = {"attributes": attributes, "revision": blobs.c.revision + 1, "position": None}
    await connection.execute(update(blobs).where(blobs.c.id == id).values(values))
    await events.record_of_blobs(connection, Kind.BLOB_CHANGED, [id], by)


async def trash(connection: Connection, ids: Sequence[UUID], now: datetime, by: str, *, replaced: bool) -> None:
    """Turn live blobs, versions or markers into tombstones. Their bytes stay."""
    if ids:
        gone = {"trashed_at": now, "is_version": False, "is_marker": False}
        await connection.execute(with_states_that_differ(_take_keys(ids, now, by, replaced).values(gone)))


async def keep_as_versions(
    connection: Connection, ids: Sequence[UUID], now: datetime, by: str, *, replaced: bool, named: bool
) -> None:
    """Take their keys from blobs, and keep them. With `named`, S3 no longer calls any of them `null`."""
    if ids:
        version = {"trashed_at": None, "is_version": True} | ({"versioned": True} if named else {})
        await connection.execute(with_states_that_differ(_take_keys(ids, now, by, replaced).values(version)))


def _take_keys(ids: Sequence[UUID], now: datetime, by: str, replaced: bool) -> Update:
    """The update that takes these blobs' keys. One that lost its key before keeps the time of that, and who did it."""
    ending = {"deleted_at": func.coalesce(blobs.c.deleted_at, now), "deleted_by": func.coalesce(blobs.c.deleted_by, by)}
    taking = update(blobs).where(among(blobs.c.id, ids))
    return taking.values(ending | ({"replaced": True} if replaced else {}) | _a_change(now))


async def add_markers(connection: Connection, markers: Sequence[VersionedBlob]) -> None:
    """Add delete markers. They are never live and have no bytes, so they begin as purged."""
    if markers:
        await connection.execute(_ADD_MARKERS, _NEW.of(markers))


async def revive(connection: Connection, ids: Sequence[UUID], now: datetime, *, named: bool = False) -> None:
    """Make versions live, or tombstones, which are verified anew. The caller has their files, and free keys.

    With `named`, one from the trash gets its own version id in S3, since its key may have another `null` by now.
    """
    if ids:
        live = revived(now) | _a_change(now) | ({"versioned": blobs.c.versioned | ~VERSION} if named else {})
        reviving = update(blobs).where(among(blobs.c.id, ids)).values(live)
        # A request to distrust the store may have passed the live blobs, and would then never meet these versions.
        extend = with_states if await requests.is_distrusting(connection) else with_states_that_differ
        await connection.execute(extend(reviving, **sync.effects("assume")))


async def set_locks(connection: Connection, new_locks: Mapping[UUID, Lock]) -> None:
    """Record locks. It is no write of the key, so a blob keeps its time and age."""
    if new_locks:
        new = Rows(blobs, "id", *_LOCK)
        values = _with_lock(new) | {"revision": blobs.c.revision + 1, "position": None}
        rows = [{"id": id, **lock.model_dump(include={*_LOCK})} for id, lock in new_locks.items()]
        await connection.execute(update(blobs).where(blobs.c.id == new.c["id"]).values(values), new.of(rows))


async def name_versions(connection: Connection, ids: Sequence[UUID]) -> None:
    """Have S3 call these by their ids, and no longer `null`."""
    if ids:
        values = {"versioned": True, "revision": blobs.c.revision + 1, "position": None}
        await connection.execute(update(blobs).where(among(blobs.c.id, ids)).values(values))


async def outrank(connection: Connection, offers: Sequence[Offer], now: datetime) -> None:
    """Take what a secondary knows of tombstones, so that the next change is news to it. Undoes a purge."""
    as_offered = ("revision", "metadata", "attributes", "versioned", "gaps")
    theirs = Rows(blobs, "id", "deleted_at", *as_offered, *_LOCK)
    values = {name: theirs.c[name] for name in as_offered} | _with_lock(theirs)
    values |= {"revision": func.greatest(blobs.c.revision, theirs.c["revision"])}
    # It was not live here from when this site's history parted from the secondary's, though that did not know yet.
    parted_at = case((blobs.c.deleted_at != theirs.c["deleted_at"], REWOUND_AT))
    ended = func.least(theirs.c["deleted_at"], now, parted_at)
    values |= {"deleted_at": func.greatest(ended, blobs.c.created_at + timedelta(microseconds=1))}
    values |= {"purged_at": null(), "replaced": false()}
    await connection.execute(update(blobs).where(blobs.c.id == theirs.c["id"]).values(values), theirs.of(offers))


def _with_lock(rows: Rows) -> dict[str, Any]:
    promised = promised_by(rows.c["lock_mode"], rows.c["retain_until"])
    own = {"promised_until": func.greatest(blobs.c.promised_until, promised), "forgotten_until": None}
    return {name: rows.c[name] for name in _LOCK} | own | {"forgotten_hold": False}


async def announce(connection: Connection, ids: Sequence[UUID]) -> None:
    """Put blobs at the end of the feed unchanged, so that secondaries that wait for them try again now."""
    if ids:
        await connection.execute(update(blobs).where(among(blobs.c.id, ids)).values(position=None))


def _a_change(now: datetime) -> dict[str, Any]:
    return {"revision": blobs.c.revision + 1, "changed_at": now, "position": None}
