"""Applying the feed to the registry."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Executable, Integer, Uuid, bindparam, case, func, select, update

from secondary_service.db import identity, selection, stranded
from secondary_service.db.machine import sync, verification
from secondary_service.db.tables import SCHEMA, registry
from shared.db.columns import Rows, Time, among_given, with_ids
from shared.db.engine import AnyRow, Connection, Database
from shared.wire.blobs import SyncState
from shared.wire.failures import Cause
from shared.wire.replication import BATCH_COUNT, Change, FeedPage

_row = registry.c
# A blob's type, key, size and checksum are not among them: a recorded checksum never changes.
_CHANGEABLE = (
    *("content_type", "metadata", "modified_at"),
    *("deleted_at", "deleted_by", "replaced", "revision", "changed_at", "position"),
)
_NEW = Rows(registry, "id", "type", "key", "size", "checksum", "created_at", "created_by", *_CHANGEABLE)
_is_live = _NEW.c["deleted_at"].is_(None)
_OWN: dict[str, ColumnElement[Any]] = {
    "wanted": selection.wanted(_NEW.c["type"], _NEW.c["key"]),
    "listing": bindparam("this_listing", type_=Integer),
    "trashed_at": case((~_is_live, func.now())),
    "unverified_since": _NEW.c["changed_at"] + (func.now() - bindparam("their_time", type_=Time)),
}
_ADD_NEW = _NEW.insert(_is_live, **_OWN).on_conflict_do_nothing()
_insert = _NEW.insert(**_OWN)
_news = _insert.excluded
_is_tombstone = _news.deleted_at.is_not(None)
_stays_pruned = _row.deleted_at.is_(None) & ~_is_tombstone & ~_news.wanted
_UPSERT = _insert.on_conflict_do_update(
    index_elements=["id"],
    set_={
        **{name: _news[name] for name in (*_CHANGEABLE, "wanted", "listing")},
        "stranded_at": None,
        # The same tombstone again does not restart the retention; a later delete does.
        "trashed_at": func.coalesce(
            case((_stays_pruned | (_is_tombstone & (_row.revision == _news.revision)), _row.trashed_at)),
            _news.trashed_at,
        ),
        "purged_at": case((_stays_pruned | _is_tombstone, _row.purged_at)),
    },
)

_HAS_FAILED = sync.is_in(SyncState.FAILED)
_NAMED = Rows(registry, "id", "type", "key")
_holder = select(_row.id).where(_row.type == _NAMED.c["type"], _row.key == _NAMED.c["key"], _row.deleted_at.is_(None))
_OTHER_HOLDERS = select(func.nullif(_holder.correlate_except(registry).scalar_subquery(), _NAMED.c["id"], type_=Uuid))
"""For each blob, null or the other one that has its key. As a subquery, it is one look into the index for each."""
_known = select(_row.id, _row.state, _row.deleted_at).where(among_given(_row.id, "ids"))
_LOCK_KNOWN = _known.order_by(_row.id).with_for_update(key_share=True)


async def apply_page(db: Database, page: FeedPage, asked_as: AnyRow) -> bool:
    """Store a page and its cursor in one transaction, unless the cursor has moved since the page was asked for."""
    async with db.transaction() as connection:
        site = await identity.lock(connection, page.term)
        if (site.cursor, site.listing) != (asked_as.cursor, asked_as.listing):
            return False
        await selection.apply(connection, page, site)
        await _apply_changes(connection, page, site)
        await selection.prune_if_ordered(connection, page, site)
        await identity.record_contact(connection, page.term, page.head, page.position, cursor=page.next_cursor)
    return True


async def add_early(db: Database, page: FeedPage, asked_as: AnyRow) -> int:
    """Take from a page that lies ahead of the cursor only what cannot depend on the changes before it."""
    async with db.transaction() as connection:
        site = await identity.lock(connection, page.term)
        if (site.scout_cursor, site.listing) != (asked_as.scout_cursor, asked_as.listing):
            return 0
        if not await selection.is_current(connection, page, site):
            return 0
        new = [change for change in page.items if change.revision == 1]
        await identity.record_scout(connection, page.next_cursor, page.position)
        return await _write(connection, _ADD_NEW, new, page, site)


async def retry_broken_transfers(db: Database) -> None:
    """When an outage ends, what it broke need not sit out its delay."""
    broken = _row.last_sync_failure.startswith(Cause.TRANSFER_FAILED, autoescape=True)
    failed = select(_row.id).where(sync.is_in(SyncState.FAILED), SCHEMA.expected, broken)
    latest = failed.order_by(_row.retry_at.desc()).limit(BATCH_COUNT)  # an outage breaks one blob of each lane
    async with db.transaction() as connection:
        await sync.fire_on(connection, "reset", await connection.scalars(latest), _HAS_FAILED)


async def _apply_changes(connection: Connection, page: FeedPage, site: AnyRow) -> None:
    # Most pages hold only new blobs under free keys. Otherwise the steps below take the whole page again.
    if await _write(connection, _ADD_NEW, page.items, page, site) == len(page.items):
        return
    tombstones = [change for change in page.items if change.deleted_at]
    live = [change for change in page.items if not change.deleted_at]
    holders = [id for id in await connection.scalars(_OTHER_HOLDERS, _NAMED.of(live)) if id]
    locked = await connection.execute(_LOCK_KNOWN, {"ids": [*(change.id for change in page.items), *holders]})
    known = {row.id: row for row in locked}
    # The upserts would hide from an unfinished change of the filters that these copies have been excluded.
    await selection.choose(connection, [change.id for change in live if change.id in known])

    outdated = await stranded.strand_if_outdated(connection, tombstones, site.listing)
    await _write(connection, _UPSERT, [change for change in tombstones if change.id not in outdated], page, site)
    if holders:
        # The holder's own tombstone is further on in the feed. Until then it is not in the trash, so not purged.
        displaced = update(registry).where(with_ids(registry, holders, _row.deleted_at.is_(None)))
        await connection.execute(displaced.values(deleted_at=page.now, replaced=True, trashed_at=None))
    await _write(connection, _UPSERT, live, page, site)

    # A delete takes the lease away, so a download in flight records nothing.
    await sync.fire_on(connection, "release", [*(change.id for change in tombstones if change.id in known), *holders])
    again = [known[change.id] for change in live if change.id in known]
    # News of a blob that failed may mean that the primary has healed it.
    await sync.fire_on(connection, "reset", [row.id for row in again if row.state == SyncState.FAILED])
    # A copy that comes back from the trash has been off the schedule.
    await verification.fire_on(connection, "reset", [row.id for row in again if row.deleted_at])


async def _write(
    connection: Connection, statement: Executable, changes: Sequence[Change], page: FeedPage, site: AnyRow
) -> int:
    if not changes:
        return 0
    parameters: dict[str, Any] = {"this_listing": site.listing, "their_time": page.now, **_NEW.of(changes)}
    return (await connection.execute(statement, parameters | selection.parameters(page.types, page.controls))).rowcount
