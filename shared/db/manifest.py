"""The blobs that an audit covers, in the order of its manifest, and the state of this site's copy of each."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple
from uuid import UUID

from sqlalchemy import case, select

from shared.db import as_of
from shared.db.blob_rows import EXPECTED, FAILURE, select_columns
from shared.db.catalog import selected
from shared.db.columns import to_hex, unindexed
from shared.db.engine import Database
from shared.db.key_walk import KeyRange
from shared.db.tables import blobs, states
from shared.wire.orders import AuditTask
from shared.wire.recovery import Selection
from shared.wire.replication import BATCH_COUNT

_state = states.c
_BY_KEY = attrgetter("key")  # Python's order of texts is that of their bytes in UTF-8
_COPIES = (
    select_columns("key", "size", "id", "file_name", "expected", "failure")
    .add_columns(to_hex(blobs.c.checksum), case((_state.has_copy & _state.wanted, _state.verified_at)))
    .where(as_of.HELD_A_KEY_THEN)
)


class Copy(NamedTuple):
    key: str
    size: int
    id: UUID
    file_name: str
    is_expected: bool
    failure: str | None
    sha256: str
    verified_at: datetime | None
    """None unless the site has a good copy."""

    @property
    def is_on_its_way(self) -> bool:
        return self.is_expected and not (self.verified_at or self.failure)


async def copies_of(db: Database, task: AuditTask, type: str, keys: Sequence[str]) -> list[Copy]:
    rows = await db.fetch(_COPIES, of_type=type, keys=keys, then=task.as_of)
    found = map(Copy._make, rows)
    return sorted((copy for copy in found if copy.id not in task.left_out) if task.left_out else found, key=_BY_KEY)


def keys_of(db: Database, task: AuditTask, type: str, after: str = "") -> AsyncGenerator[list[str]]:
    return as_of.keys_since(db, type, KeyRange.of(prefix=task.prefix)._replace(after=after), task.as_of, BATCH_COUNT)


async def overtaken(db: Database, task: AuditTask, type: str) -> AsyncGenerator[Copy]:
    """The blobs that went to the trash before this site had verified them. It never will."""
    async with aclosing(as_of.keys_deleted_since(db, type, KeyRange.of(prefix=task.prefix), task.as_of)) as batches:
        async for keys in batches:
            for copy in await copies_of(db, task, type, keys):
                if not (copy.verified_at or copy.is_expected or copy.failure):
                    yield copy


async def first_on_its_way(db: Database, task: AuditTask) -> UUID | None:
    """Of the blobs that the audit covers, the one that has waited longest for its download or its verdict."""
    is_covered = selected(Selection(type=task.type, prefix=task.prefix)) & (blobs.c.created_at <= task.as_of)
    covered = select(unindexed(is_covered)).where(blobs.c.id == _state.id).scalar_subquery()
    waiting = select(_state.id).where(EXPECTED, _state.unverified_since.is_not(None), unindexed(FAILURE.is_(None)))
    found = await db.fetch(waiting.where(covered).order_by(_state.unverified_since).limit(1))
    return found[0].id if found else None
