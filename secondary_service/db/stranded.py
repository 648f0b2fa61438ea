"""Blobs that this site holds and the primary has forgotten. They stay until an operator returns or discards them."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from sqlalchemy import ColumnElement, and_, case, func, select, update

from secondary_service.db import identity
from shared.db.blob_rows import KEPT, LOCKED, NO_DELETE, STRANDED, of_its_state, select_columns, with_states
from shared.db.columns import Rows, unindexed, with_ids
from shared.db.engine import AnyRow, Connection, Database
from shared.db.tables import blobs, states
from shared.wire.replication import BATCH_COUNT, Change
from shared.work.moves import lock_rows
from shared.work.sync import sync

_blob, _state = blobs.c, states.c
_NOT_DELETED = _blob.trashed_at.is_(None) | KEPT | _blob.is_marker  # a pruned copy is in the trash, but kept
_HAS_COPY = of_its_state(_state.has_copy)
_OUT_OF_LIFE = {"deleted_at": func.coalesce(_blob.deleted_at, func.now())} | dict.fromkeys(
    ("replaced", "is_version", "is_marker"), False
)


def order_for(type: str | None) -> tuple[str, ...]:
    """The order of stranded blobs. Within one type, the index can start only at a cursor that begins with the key."""
    return ("key", "id") if type else ("type", "key", "id")


async def strand_if_outdated(connection: Connection, tombstones: Sequence[Change], listing: int) -> set[UUID]:
    """Strand the copies whose tombstone is older than the revision known here, and return their ids."""
    if not tombstones:
        return set()
    theirs = Rows(blobs, "id", "revision")
    outdated = and_(
        _blob.id == theirs.c["id"], unindexed(_blob.revision > theirs.c["revision"], _NOT_DELETED, _HAS_COPY)
    )
    stranding = update(blobs).where(outdated).values(trashed_at=None, **_OUT_OF_LIFE)
    both = with_states(stranding, stranded_at=func.coalesce(_state.stranded_at, func.now()), listing=listing)
    return set(await connection.scalars(both.returning(_state.id), theirs.of(tombstones)))


def _unlisted(listing: int) -> ColumnElement[bool]:
    return and_(_state.listing < listing, _NOT_DELETED, _state.stranded_at.is_(None))


async def look_over(db: Database, listing: int, after: UUID) -> Sequence[AnyRow]:
    """The next batch of all rows: each one's `id`, and whether the listing has left it `unlisted` or `orphaned`."""
    orphaned = and_(_state.listing < listing, _blob.replaced, ~_NOT_DELETED)
    query = select_columns("id").add_columns(_unlisted(listing).label("unlisted"), orphaned.label("orphaned"))
    return await db.fetch(query.where(_blob.id > after).order_by(_blob.id).limit(BATCH_COUNT))


async def strand_forgotten(db: Database, ids: Sequence[UUID], listing: int) -> None:
    """Strand these blobs. Those that never arrived here have nothing to keep, and become plain tombstones."""
    fate: dict[str, Any] = {
        "trashed_at": case((~_HAS_COPY, func.now())),
        "revision": case((_HAS_COPY, _blob.revision), else_=NO_DELETE),
    }
    forgotten = update(blobs).where(with_ids(blobs, ids, of_its_state(_unlisted(listing)))).values(fate | _OUT_OF_LIFE)
    both = with_states(forgotten, stranded_at=case((_state.has_copy, func.now())))
    async with db.transaction() as connection:
        if (await identity.lock(connection)).listing == listing:
            await lock_rows(connection, ids)
            await sync.fire_on(connection, "release", list(await connection.scalars(both.returning(_state.id))))


async def expect_no_successors(db: Database, ids: Sequence[UUID], listing: int) -> None:
    """Let a free key answer 404 again, if the primary has forgotten the overwrite that its tombstone tells of."""
    other = blobs.alias().c
    holder = select(other.id).where(other.type == _blob.type, other.key == _blob.key, other.deleted_at.is_(None))
    is_free = holder.scalar_subquery().is_(None)
    forgotten = with_ids(blobs, ids, of_its_state(_state.listing < listing), ~_NOT_DELETED, is_free)
    async with db.transaction() as connection:
        await identity.lock(connection)
        await lock_rows(connection, ids)
        await connection.execute(update(blobs).where(forgotten).values(replaced=False))


async def discard(db: Database, ids: Sequence[UUID], by: str) -> int:
    """Move stranded blobs into this site's trash, from where the retention removes them. Locked ones stay."""
    trashed = {"trashed_at": func.now(), "deleted_by": by, "revision": NO_DELETE}
    discarding = update(blobs).where(with_ids(blobs, ids, of_its_state(STRANDED), ~LOCKED)).values(trashed)
    async with db.transaction() as connection:
        await identity.lock(connection)
        await lock_rows(connection, ids)
        return (await connection.execute(with_states(discarding, stranded_at=None))).rowcount
