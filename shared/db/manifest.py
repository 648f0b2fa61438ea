"""The blobs that an audit covers, in the order of its manifest, and the state of this site's copy of each."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from sqlalchemy import ColumnElement, bindparam, case, func, literal_column, select

from shared.db import as_of
from shared.db.blob_rows import EXPECTED, FAILURE, LIVE, select_columns
from shared.db.catalog import selected
from shared.db.columns import to_hex, unindexed
from shared.db.engine import Database
from shared.db.key_walk import KeyRange, in_range, key_batches
from shared.db.tables import blobs, states
from shared.wire.orders import AuditTask
from shared.wire.recovery import Selection

_state = states.c
_BATCH = 5000
_copies = select_columns("key", "size", "id", "file_name", "expected", "wanted", "failure").add_columns(
    to_hex(blobs.c.checksum), case((_state.has_copy & _state.wanted, _state.verified_at))
)
_OF_KEYS = _copies.where(as_of.HELD_A_KEY_THEN)
_in_order = _copies.where(blobs.c.type == bindparam("of_type"), LIVE, in_range(blobs.c.key)).order_by(blobs.c.key)
_LIVE = _in_order.add_columns(as_of.had_its_key_then(blobs.c)).limit(_BATCH)


class Copy(NamedTuple):
    key: str
    size: int
    id: UUID
    file_name: str
    is_expected: bool
    is_wanted: bool
    failure: str | None
    sha256: str
    verified_at: datetime | None
    """None unless the site has a good copy."""

    @property
    def is_on_its_way(self) -> bool:
        return self.is_expected and not (self.verified_at or self.failure)


async def batch_after(db: Database, task: AuditTask, type: str, after: str) -> tuple[list[Copy], str | None]:
    """The next blobs, and the key that the batch after it follows, if there may be one.

    It reads the live blobs along their index. Only the keys that have lost a blob since are looked up one by one.
    """
    keys = KeyRange.of(prefix=task.prefix)._replace(after=after)
    common = {"of_type": type, "then": task.as_of}
    async with db.snapshot() as connection:
        live = (await connection.execute(_LIVE, common | keys.parameters())).all()
        last = live[-1].key if len(live) == _BATCH else None
        bounds = keys.parameters() | ({"end": f"{last}\x01"} if last else {})
        changed = (await connection.scalars(as_of.DELETED_SINCE.flat, common | bounds | {"most": _BATCH})).all()
        earlier = (await connection.execute(_OF_KEYS, common | {"keys": changed})).all() if changed else ()
    copies = [Copy._make(row[:-1]) for row in live if row[-1]]
    if changed:
        last = changed[-1] if len(changed) == _BATCH else last
        by_key = {copy.key: copy for copy in (*copies, *map(Copy._make, earlier))}
        # Python's order of texts is that of their bytes in UTF-8.
        copies = [by_key[key] for key in sorted(by_key) if not last or key <= last]
    return [copy for copy in copies if copy.id not in task.left_out] if task.left_out else copies, last


async def overtaken(db: Database, task: AuditTask, type: str) -> AsyncGenerator[Copy]:
    """The blobs that went to the trash before this site had verified them. It never will."""
    keys = KeyRange.of(prefix=task.prefix)
    async with aclosing(key_batches(db, type, keys, _BATCH, as_of.DELETED_SINCE, then=task.as_of)) as batches:
        async for changed in batches:
            for copy in map(Copy._make, await db.fetch(_OF_KEYS, of_type=type, keys=changed, then=task.as_of)):
                if copy.is_wanted and not (copy.verified_at or copy.is_expected or copy.failure):
                    yield copy


async def first_on_its_way(db: Database, task: AuditTask) -> UUID | None:
    """Of the blobs that the audit covers, the one that has waited longest for its download or its verdict."""
    waiting = select(_state.id).where(EXPECTED, _state.unverified_since.is_not(None), _is_awaited_by(task))
    found = await db.fetch(waiting.order_by(_state.unverified_since).limit(1))
    return found[0].id if found else None


async def is_at_work(db: Database, task: AuditTask) -> bool:
    """Whether a worker holds one of them. Hashing a large blob shows in no other way."""
    for state, lease in (
        (_state.state, _state.lease_expires_at),
        (_state.verification_state, _state.verification_lease_expires_at),
    ):
        held = select(_state.id).where(state == literal_column("1"), lease > func.now(), _is_awaited_by(task))
        if await db.fetch(held.order_by(lease).limit(1)):
            return True
    return False


def _is_awaited_by(task: AuditTask) -> ColumnElement[bool]:
    is_covered = selected(Selection(type=task.type, prefix=task.prefix)) & (blobs.c.created_at <= task.as_of)
    covered = select(unindexed(is_covered)).where(blobs.c.id == _state.id).scalar_subquery()
    return unindexed(_state.verified_at.is_(None), FAILURE.is_(None), covered)
