"""A primary has only live blobs and tombstones. Before a promotion, every other row of the registry becomes one."""

from uuid import UUID

from sqlalchemy import ColumnElement, Select, exists, func, select, update

from secondary_service.db.machine import verification
from secondary_service.db.stranded import NO_DELETE, STRANDED
from secondary_service.db.tables import registry
from shared.db.engine import Connection

_row = registry.c
_other = registry.alias().c
_LIVE = _row.deleted_at.is_(None)
_SAME_KEY = (_other.type == _row.type, _other.key == _row.key)
_KEY_IS_FREE = ~exists().where(*_SAME_KEY, _other.deleted_at.is_(None))
_CHANGE = update(registry).values(changed_at=func.now(), stranded_at=None)


async def settle(connection: Connection, *, forced: bool) -> None:
    """Stranded blobs are returned, as `stranded return` would have it."""
    await _revive(connection, _row.id.in_(_last_of_each_free_key(_row.created_at, STRANDED)))
    if forced:
        await _undo_half_known_overwrites(connection)
        await connection.execute(verification.statement("reset", _LIVE, ~_row.wanted, _row.has_copy))
    # This also takes the blobs that were displaced, and whose own tombstone never arrived.
    trashed = _CHANGE.values(revision=NO_DELETE, trashed_at=func.now(), replaced=True)
    await connection.execute(trashed.where(~_LIVE, _row.trashed_at.is_(None)))


async def _undo_half_known_overwrites(connection: Connection) -> None:
    """A tombstone can arrive a page before its successor. Else the key's last bytes here would be purged."""
    orphaned = _row.replaced & _row.id.in_(_last_of_each_free_key(_row.deleted_at))
    await _revive(connection, orphaned & exists().where(*_SAME_KEY, _other.has_copy))
    await connection.execute(update(registry).where(orphaned).values(replaced=False))


def _last_of_each_free_key(time: ColumnElement[object], *only: ColumnElement[bool]) -> Select[UUID]:
    age = func.row_number().over(partition_by=(_row.type, _row.key), order_by=time.desc()).label("age")
    candidates = select(_row.id, age).where(~_LIVE, _KEY_IS_FREE, *only).correlate(None).subquery()
    return select(candidates.c.id).where(candidates.c.age == 1)


async def _revive(connection: Connection, which: ColumnElement[bool]) -> None:
    """They have been off the schedule, so they are verified anew."""
    await connection.execute(verification.statement("reset", which))
    live = _CHANGE.values(revision=_row.revision + 1, deleted_at=None, deleted_by=None, replaced=False)
    await connection.execute(live.where(which))
