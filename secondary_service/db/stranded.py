"""Blobs that this site holds and the primary has forgotten. They stay until an operator returns or discards them."""

from collections.abc import Sequence
from uuid import UUID

from sqlalchemy import ColumnElement, and_, case, func, select, update

from secondary_service.db import identity
from secondary_service.db.machine import sync
from secondary_service.db.tables import registry
from shared.db.columns import Rows, unindexed, with_ids
from shared.db.engine import AnyRow, Connection, Database
from shared.wire.replication import BATCH_COUNT, Change
from shared.work.moves import lock_rows

_row = registry.c
STRANDED = _row.stranded_at.is_not(None)
NO_DELETE = 0
"""The revision of a tombstone that no primary made. If this site is promoted, whoever has the blob keeps it."""
_NOT_DELETED = _row.trashed_at.is_(None) | _row.deleted_at.is_(None)  # a pruned copy is in the trash, but live
_OUT_OF_LIFE = {"deleted_at": func.coalesce(_row.deleted_at, func.now()), "replaced": False}


def order_for(type: str | None) -> tuple[str, ...]:
    """The order of stranded blobs. Within one type, the index can start only at a cursor that begins with the key."""
    return ("key", "id") if type else ("type", "key", "id")


async def strand_if_outdated(connection: Connection, tombstones: Sequence[Change], listing: int) -> set[UUID]:
    """A tombstone from before the revision that this site knows must purge nothing. Returns the ids of those."""
    if not tombstones:
        return set()
    theirs = Rows(registry, "id", "revision")
    newer_here = _row.revision > theirs.c["revision"]
    outdated = and_(_row.id == theirs.c["id"], unindexed(newer_here, _NOT_DELETED, _row.has_copy))
    since = func.coalesce(_row.stranded_at, func.now())
    stranded = {"stranded_at": since, "trashed_at": None, "listing": listing, **_OUT_OF_LIFE}
    statement = update(registry).where(outdated).values(stranded).returning(_row.id)
    return set(await connection.scalars(statement, theirs.of(tombstones)))


def _unlisted(listing: int) -> ColumnElement[bool]:
    return and_(_row.listing < listing, _NOT_DELETED, ~STRANDED)


async def look_over(db: Database, listing: int, after: UUID) -> Sequence[AnyRow]:
    """The next batch of all rows: each one's `id`, and whether the listing has left it `unlisted` or `orphaned`."""
    orphaned = and_(_row.listing < listing, _row.replaced, ~_NOT_DELETED)
    query = select(_row.id, _unlisted(listing).label("unlisted"), orphaned.label("orphaned")).where(_row.id > after)
    return await db.fetch(query.order_by(_row.id).limit(BATCH_COUNT))


async def strand_forgotten(db: Database, ids: Sequence[UUID], listing: int) -> None:
    """Those that never arrived here have nothing to keep, and become plain tombstones."""
    fate = {"stranded_at": case((_row.has_copy, func.now())), "trashed_at": case((~_row.has_copy, func.now()))}
    revision = case((_row.has_copy, _row.revision), else_=NO_DELETE)
    forgotten = update(registry).where(with_ids(registry, ids, _unlisted(listing))).values(fate | _OUT_OF_LIFE)
    forgotten = forgotten.values(revision=revision)
    async with db.transaction() as connection:
        if (await identity.lock(connection)).listing == listing:
            await lock_rows(connection, registry, ids)
            await sync.fire_on(connection, "release", list(await connection.scalars(forgotten.returning(_row.id))))


async def expect_no_successors(db: Database, ids: Sequence[UUID], listing: int) -> None:
    """A replaced blob that the primary has forgotten must not keep its free key waiting for a successor."""
    other = registry.alias().c
    holder = select(other.id).where(other.type == _row.type, other.key == _row.key, other.deleted_at.is_(None))
    forgotten = with_ids(registry, ids, _row.listing < listing, ~_NOT_DELETED, holder.scalar_subquery().is_(None))
    async with db.transaction() as connection:
        await lock_rows(connection, registry, ids)
        await connection.execute(update(registry).where(forgotten).values(replaced=False))


async def discard(db: Database, ids: Sequence[UUID], by: str) -> int:
    """Move stranded blobs into this site's trash, from where the retention removes them."""
    trashed = {"stranded_at": None, "trashed_at": func.now(), "deleted_by": by, "revision": NO_DELETE}
    async with db.transaction() as connection:
        await identity.lock(connection)
        await lock_rows(connection, registry, ids)
        return (
            await connection.execute(update(registry).where(with_ids(registry, ids, STRANDED)).values(trashed))
        ).rowcount
