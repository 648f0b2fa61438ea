"""Making each row fit for a primary, which has only tombstones, and kept blobs whose copies count as in place."""

from uuid import UUID

from sqlalchemy import ColumnElement, Select, exists, func, select, update

from primary_service.db.blobs import set_locks
from shared.db import counts
from shared.db.blob_rows import (
    HELD,
    KEPT,
    LIVE,
    LOCKED,
    NO_DELETE,
    OVERRIDDEN,
    STRANDED,
    UNDECIDED,
    of_its_state,
    revived,
    select_columns,
    with_states,
)
from shared.db.engine import Connection, allow_whole_table_plans
from shared.db.overridden import HeldLock
from shared.db.tables import blobs, states, types
from shared.wire.blobs import SyncState
from shared.work.sync import sync

_blob, _state = blobs.c, states.c
_other = blobs.alias().c
_SAME_KEY = (_other.type == _blob.type, _other.key == _blob.key)
_KEY_IS_FREE = ~exists().where(*_SAME_KEY, _other.deleted_at.is_(None))
_CHANGE = update(blobs).values(changed_at=func.now(), position=None)
_ANY_TO_DECIDE = select(
    func.coalesce(*(select(_blob.id).where(kind).limit(1).scalar_subquery() for kind in (UNDECIDED, OVERRIDDEN)))
)


async def settle(connection: Connection, *, forced: bool) -> None:
    """Return stranded blobs, trash displaced ones, and take missing copies to be there, for a repair to bring them.

    It reads whole tables, so it is skipped if there is nothing to do, as is usual after a handover.
    """
    in_place = all(group.wanted and group.state == SyncState.SYNCED for group in await counts.totals(connection))
    if in_place and not forced and not await connection.scalar(_ANY_TO_DECIDE):
        return
    await connection.exec_driver_sql("SET LOCAL statement_timeout = 0")
    await connection.exec_driver_sql(f"LOCK TABLE {states.name} IN EXCLUSIVE MODE")  # reads go on
    await allow_whole_table_plans(connection)

    was_live = (UNDECIDED, of_its_state(STRANDED), _blob.deleted_by.is_(None))
    await _revive(connection, _blob.id.in_(_last_of_each_free_key(_blob.created_at, *was_live)))
    if forced:
        await _undo_half_known_overwrites(connection)
    await _keep_as_versions(connection)
    trashed = _CHANGE.where(UNDECIDED).values(revision=NO_DELETE, trashed_at=func.now(), replaced=True)
    await connection.execute(with_states(trashed, stranded_at=None))

    lacking = ~_state.wanted | ~sync.is_in(SyncState.SYNCED)
    await connection.execute(sync.statement("assume", _state.deleted_at.is_(None), lacking))
    pruned = update(blobs).where(KEPT, _blob.trashed_at.is_not(None))
    await connection.execute(pruned.values(trashed_at=None, purged_at=None))


async def _undo_half_known_overwrites(connection: Connection) -> None:
    """Revive a blob whose tombstone arrived without its successor. Else the key's last bytes here would be purged."""
    orphaned = _blob.replaced & _blob.id.in_(_last_of_each_free_key(_blob.deleted_at))
    await _revive(connection, orphaned & exists().where(*_SAME_KEY, _state.id == _other.id, _state.has_copy))
    await connection.execute(update(blobs).where(orphaned).values(replaced=False))


async def _keep_as_versions(connection: Connection) -> None:
    """Keep what versioning or a lock protects, and make the locks that this site holds the catalog's again."""
    versioning = select(types.c.versioning).where(types.c.name == _blob.type).scalar_subquery()
    protected = (UNDECIDED & (versioning | _blob.versioned | LOCKED)) | (OVERRIDDEN & ~KEPT & of_its_state(HELD))
    version = {"is_version": True, "versioned": True, "trashed_at": None, "replaced": ~_KEY_IS_FREE}
    keeping = _CHANGE.where(protected).values(revision=_blob.revision + 1, **version)
    await connection.execute(with_states(keeping, stranded_at=None, **sync.effects("assume")))
    now = (await connection.execute(select(func.now()))).scalar_one()
    rows = await connection.execute(select_columns("id", *HeldLock.model_fields).where(OVERRIDDEN, KEPT))
    held = {row.id: HeldLock(**row._mapping) for row in rows}
    await set_locks(connection, {id: lock.with_lock(lock.as_held(now), now) for id, lock in held.items()})


def _last_of_each_free_key(time: ColumnElement[object], *only: ColumnElement[bool]) -> Select[UUID]:
    age = func.row_number().over(partition_by=(_blob.type, _blob.key), order_by=time.desc()).label("age")
    candidates = select(_blob.id, age).where(~LIVE, _KEY_IS_FREE, *only).correlate(None).subquery()
    return select(candidates.c.id).where(candidates.c.age == 1)


async def _revive(connection: Connection, which: ColumnElement[bool]) -> None:
    """Make these blobs live. They have been off the schedule, so they are verified anew."""
    live = _CHANGE.where(which).values(revision=_blob.revision + 1, purged_at=None, **revived(func.now()))
    await connection.execute(with_states(live, stranded_at=None, **sync.effects("assume")))
