"""Changing blobs. Every change happens under its key's lock and clears the row's place in the feed."""

import zlib
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any
from uuid import UUID

from sqlalchemy import Integer, bindparam, func, literal, select, true, update
from sqlalchemy.dialects.postgresql import ARRAY

from primary_service.db import fence
from shared.db.blob_rows import LIVE, select_view, with_states
from shared.db.catalog import StoredBlob
from shared.db.columns import Rows, Time, among, among_given
from shared.db.engine import Connection, Database, as_dicts
from shared.db.locks import Lock
from shared.db.tables import blobs, states
from shared.wire.blobs import Blob, SyncState
from shared.wire.replication import Offer
from shared.work.moves import lock_rows
from shared.work.sync import sync

# Keys share locks, because PostgreSQL's lock table is small and a batch has thousands of keys.
_KEY_LOCKS = 1024
_COPIED = ("id", "type", "size", "checksum", "deleted_at")
_DESCRIPTION = ("content_type", "metadata", "attributes", "modified_at")

_lock_number = func.unnest(bindparam("numbers", type_=ARRAY(Integer))).column_valued()
_locks_taken = select(func.count(func.pg_advisory_xact_lock(Lock.KEYS.value, _lock_number))).subquery()
_LOCK_KEYS = select(func.clock_timestamp(), _locks_taken)

_HOLDERS = select_view(StoredBlob).where(blobs.c.type == bindparam("of_type"), among_given(blobs.c.key, "keys"), LIVE)

_NEW = Rows(blobs, "id", "type", "key", "size", "checksum", "created_at", "created_by", *_DESCRIPTION)
_insert = _NEW.insert(changed_at=_NEW.c["created_at"], deleted_at=bindparam("deleted", type_=Time))
_added = _insert.returning(*(blobs.c[name] for name in _COPIED)).cte("added")
_IN_PLACE = {"state": literal(SyncState.SYNCED, states.c.state.type), "has_copy": true(), "last_synced_at": func.now()}
_ADD = states.insert().from_select([*_COPIED, *_IN_PLACE], select(_added, *_IN_PLACE.values()))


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
    connection: Connection, type: str, keys: Sequence[str], also_lock: Sequence[UUID] = ()
) -> dict[str, StoredBlob]:
    """The live blob of each key that has one. Their state rows are locked, which keeps workers and the purge out."""
    rows = await connection.execute(_HOLDERS, {"of_type": type, "keys": keys})
    found = {row["key"]: StoredBlob(**row) for row in as_dicts(rows.all())}
    await lock_rows(connection, [*(blob.id for blob in found.values()), *also_lock])
    return found


async def holders_of_their_keys(db: Database, ids: Sequence[UUID]) -> set[UUID]:
    """The live blobs of the keys that these blobs have, or had."""
    asked = blobs.alias().c
    holder = select(blobs.c.id).where(blobs.c.type == asked.type, blobs.c.key == asked.key, LIVE).scalar_subquery()
    return {id for (id,) in await db.fetch(select(holder).where(among(asked.id, ids))) if id}


async def add(connection: Connection, new: Sequence[Blob], deleted_at: datetime | None = None) -> None:
    if new:
        await connection.execute(_ADD, {"deleted": deleted_at, **_NEW.of(new)})


async def redescribe(connection: Connection, changed: Sequence[Blob], now: datetime) -> None:
    """Record what may change while the bytes stay. Even with nothing new it is a write, which puts off expiry."""
    if changed:
        new = Rows(blobs, "id", *_DESCRIPTION)
        values = {name: new.c[name] for name in _DESCRIPTION} | _a_change(now)
        await connection.execute(update(blobs).where(blobs.c.id == new.c["id"]).values(values), new.of(changed))


async def set_attributes(connection: Connection, id: UUID, attributes: Mapping[str, Any]) -> None:
    """Change attributes alone, such as tags. It is no write of the key, so the blob keeps its time and age."""
    values = {"attributes": attributes, "revision": blobs.c.revision + 1, "position": None}
    await connection.execute(update(blobs).where(blobs.c.id == id).values(values))


async def trash(connection: Connection, ids: Sequence[UUID], now: datetime, by: str, *, replaced: bool) -> None:
    """Turn blobs into tombstones. Their bytes stay."""
    if not ids:
        return
    tombstone = {"deleted_at": now, "trashed_at": now, "deleted_by": by, "replaced": replaced} | _a_change(now)
    await connection.execute(with_states(update(blobs).where(among(blobs.c.id, ids)).values(tombstone)))


async def revive(connection: Connection, ids: Sequence[UUID], now: datetime) -> None:
    """Make tombstones live, to be verified anew. The caller has their files, and their keys are free."""
    live = {"deleted_at": None, "trashed_at": None, "deleted_by": None, "replaced": False} | _a_change(now)
    await connection.execute(
        with_states(update(blobs).where(among(blobs.c.id, ids)).values(live), **sync.effects("assume"))
    )


async def outrank(connection: Connection, offers: Sequence[Offer]) -> None:
    """Catch up with the revisions that a secondary knows, so that the next change is news to it. Undoes a purge."""
    theirs = Rows(blobs, "id", "revision", "metadata", "attributes")
    values = {"purged_at": None, **{name: theirs.c[name] for name in ("revision", "metadata", "attributes")}}
    await connection.execute(update(blobs).where(blobs.c.id == theirs.c["id"]).values(values), theirs.of(offers))


async def announce(connection: Connection, ids: Sequence[UUID]) -> None:
    """Put blobs at the end of the feed unchanged, so that secondaries that wait for them try again now."""
    if ids:
        await connection.execute(update(blobs).where(among(blobs.c.id, ids)).values(position=None))


def _a_change(now: datetime) -> dict[str, Any]:
    return {"revision": blobs.c.revision + 1, "changed_at": now, "position": None}
