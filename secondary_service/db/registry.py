"""Applying the feed to the registry."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from sqlalchemy import ColumnElement, Executable, Integer, Uuid, bindparam, case, func, null, select, update
from sqlalchemy.dialects.postgresql import Insert, insert
from sqlalchemy.sql.base import ReadOnlyColumnCollection

from secondary_service.db import identity, selection, stranded
from shared.db import requests
from shared.db.blob_rows import EXPECTED, GIVEN_UP_AT, KEPT, LIVE, NO_DELETE, promised_by, with_states
from shared.db.columns import Rows, Time, among_given, with_ids
from shared.db.engine import AnyRow, Connection, Database
from shared.db.tables import blobs, states
from shared.wire.blobs import SyncState
from shared.wire.failures import Cause
from shared.wire.locks import LockMode
from shared.wire.replication import BATCH_COUNT, Change, FeedPage
from shared.work.sync import sync
from shared.work.verification import verification

_blob, _state = blobs.c, states.c
# A blob's type, key, size and checksum are not among them: a recorded checksum never changes.
_CHANGEABLE = (
    *("content_type", "metadata", "attributes", "modified_at"),
    *("deleted_at", "deleted_by", "replaced", "revision", "changed_at", "position"),
    *("is_version", "is_marker", "versioned", "gaps", "lock_mode", "retain_until", "legal_hold"),
)
_NEW = Rows(blobs, "id", "type", "key", "size", "checksum", "created_at", "created_by", *_CHANGEABLE)
_is_live = _NEW.c["deleted_at"].is_(None)
_promised = promised_by(_NEW.c["lock_mode"], _NEW.c["retain_until"])


def _add_states(writing: Insert) -> Insert:
    """Extend a statement that writes rows of `blobs` to their states."""
    copied = ("id", "type", "size", "checksum")
    written = writing.returning(GIVEN_UP_AT, *(_blob[name] for name in (*copied, "key", "position", "changed_at")))
    blob = written.cte("written").c
    values: dict[str, ColumnElement[Any]] = {
        **{name: blob[name] for name in (*copied, "deleted_at")},
        "feed_position": blob.position,
        "wanted": selection.wanted(blob.type, blob.key),
        "listing": bindparam("this_listing", type_=Integer),
        "unverified_since": blob.changed_at + (func.now() - bindparam("their_time", type_=Time)),
    }
    return insert(states).from_select(list(values), select(*values.values()))


def _own_locks(news: ReadOnlyColumnCollection[str, Any]) -> dict[str, ColumnElement[Any]]:
    """What this site goes on holding. An admin who lifts a lock raises the revision, and a lost change does not."""
    is_stale = news.revision <= _blob.revision
    was_governed = is_stale & (_blob.lock_mode == LockMode.GOVERNANCE.value)
    forgotten_until = func.greatest(_blob.forgotten_until, case((was_governed, _blob.retain_until)))
    return {
        "promised_until": func.greatest(_blob.promised_until, news.promised_until),
        "forgotten_until": case((news.retain_until >= forgotten_until, null()), else_=forgotten_until),
        "forgotten_hold": (_blob.forgotten_hold | (is_stale & _blob.legal_hold)) & ~news.legal_hold,
    }


def _upsert() -> Insert:
    has_no_bytes = _NEW.c["deleted_at"] == _NEW.c["created_at"]  # a delete marker, or what is left of one
    # Nobody has deleted such a blob, so no purge may remove a file of it that a restored database has forgotten.
    has_no_bytes |= ~_is_live & (_NEW.c["revision"] == NO_DELETE)
    adding = _NEW.insert(
        trashed_at=case((~_is_live & ~_NEW.c["is_version"], func.now())),
        purged_at=case((has_no_bytes & ~_NEW.c["is_version"], func.now())),
        promised_until=_promised,
    )
    news = adding.excluded
    is_tombstone = news.deleted_at.is_not(None) & ~news.is_version
    stays_pruned = KEPT & ~is_tombstone & ~selection.wanted(news.type, news.key)
    # The same tombstone again does not restart the retention; a later delete does.
    stays_in_trash = stays_pruned | (is_tombstone & (_blob.revision == news.revision))
    changes = {name: news[name] for name in _CHANGEABLE} | {
        "trashed_at": func.coalesce(case((stays_in_trash, _blob.trashed_at)), news.trashed_at),
        "purged_at": case((stays_pruned | is_tombstone, _blob.purged_at)),
        **_own_locks(news),
    }
    both = _add_states(adding.on_conflict_do_update(index_elements=["id"], set_=changes))
    as_the_feed_says = ("deleted_at", "feed_position", "wanted", "listing", "stranded_at")
    return both.on_conflict_do_update(
        index_elements=["id"], set_={name: both.excluded[name] for name in as_the_feed_says}
    )


_ADD_NEW = _add_states(_NEW.insert(_is_live, promised_until=_promised).on_conflict_do_nothing()).returning(_state.id)
_UPSERT = _upsert().returning(_state.id)

_HAS_FAILED = sync.is_in(SyncState.FAILED)
_NAMED = Rows(blobs, "id", "type", "key")
_holder = select(_blob.id).where(_blob.type == _NAMED.c["type"], _blob.key == _NAMED.c["key"], LIVE)
_OTHER_HOLDERS = select(func.nullif(_holder.correlate_except(blobs).scalar_subquery(), _NAMED.c["id"], type_=Uuid))
"""For each blob, null or the other one that has its key. As a subquery, it is one look into the index for each."""
_known = select(_state.id, _state.state, _state.deleted_at).where(among_given(_state.id, "ids"))
_LOCK_KNOWN = _known.order_by(_state.id).with_for_update(key_share=True)


async def apply_page(db: Database, page: FeedPage, asked_as: AnyRow) -> bool:
    """Store a page and its cursor in one transaction, unless the cursor has moved since the page was asked for."""
    async with db.transaction() as connection:
        site = await identity.lock(connection, page.term)
        if (site.cursor, site.listing) != (asked_as.cursor, asked_as.listing):
            return False
        await selection.apply(connection, page, site)
        await _apply_changes(connection, page, site)
        await selection.prune_if_ordered(connection, page, site)
        await identity.record_wholeness(connection, page, site)
        await identity.record_contact(
            connection,
            page.term,
            page.head,
            page.position,
            cursor=page.next_cursor,
            attributes_since=page.attributes_since,
        )
    return True


async def add_early(db: Database, page: FeedPage, asked_as: AnyRow) -> int:
    """Take from a page that lies ahead of the cursor only what cannot depend on the changes before it."""
    async with db.transaction() as connection:
        site = await identity.lock(connection, page.term)
        if (site.lookahead_cursor, site.listing) != (asked_as.lookahead_cursor, asked_as.listing):
            return 0
        if not await selection.is_current(connection, page, site):
            return 0
        new = [change for change in page.items if change.revision == 1]
        await identity.record_lookahead(connection, page.next_cursor, page.position)
        return len(await _write(connection, _ADD_NEW, new, page, site))


async def retry_broken_transfers(db: Database) -> None:
    """Retry at once the downloads that an outage broke, now that it has ended."""
    broken = _state.last_sync_failure.startswith(Cause.TRANSFER_FAILED, autoescape=True)
    failed = select(_state.id).where(_HAS_FAILED, EXPECTED, broken)
    latest = failed.order_by(_state.retry_at.desc()).limit(BATCH_COUNT)  # an outage breaks one blob of each lane
    async with db.transaction() as connection:
        await sync.fire_on(connection, "reset", await connection.scalars(latest), _HAS_FAILED)


async def _apply_changes(connection: Connection, page: FeedPage, site: AnyRow) -> None:
    # Most pages hold only new blobs under free keys. The steps below are for the rest.
    changes = page.items
    if not any(change.deleted_at for change in changes):
        if len(added := await _write(connection, _ADD_NEW, changes, page, site)) == len(changes):
            return
        changes = [change for change in changes if change.id not in added]
    tombstones = [change for change in changes if not change.is_kept]
    kept = [change for change in changes if change.is_kept]
    live = [change for change in kept if not change.deleted_at]
    versions = {change.id: change for change in kept if change.deleted_at}
    holders = [id for id in await connection.scalars(_OTHER_HOLDERS, _NAMED.of(live)) if id and id not in versions]
    locked = await connection.execute(_LOCK_KNOWN, {"ids": [*(change.id for change in changes), *holders]})
    known = {row.id: row for row in locked}
    # The upserts would hide from an unfinished change of the filters that these copies have been excluded.
    await selection.choose(
        connection, [change.id for change in kept if change.id in known and not known[change.id].deleted_at]
    )

    outdated = await stranded.strand_if_outdated(connection, tombstones, site.listing)
    leaving = [*versions.values(), *(change for change in tombstones if change.id not in outdated)]
    await _write(connection, _UPSERT, leaving, page, site)
    if holders:
        # The holder's own tombstone is further on in the feed. Until then it is not in the trash, so not purged.
        displaced = update(blobs).where(with_ids(blobs, holders, LIVE))
        await connection.execute(with_states(displaced.values(deleted_at=page.now, replaced=True, trashed_at=None)))
    await _write(connection, _UPSERT, live, page, site)

    # A delete takes the lease away, so a download in flight records nothing.
    ended = [known[id] for id in (*(change.id for change in tombstones), *holders) if id in known]
    await sync.fire_on(connection, "release", [row.id for row in ended if row.state == SyncState.STARTED])
    again = [known[change.id] for change in kept if change.id in known]
    # News of a blob that failed may mean that the primary has healed it.
    await sync.fire_on(connection, "reset", [row.id for row in again if row.state == SyncState.FAILED])
    # A copy that comes back from the trash has been off the schedule. A version that does could slip past a request.
    is_distrusting = again and await requests.is_distrusting(connection)
    await verification.fire_on(connection, "reset", [row.id for row in again if row.deleted_at or is_distrusting])


async def _write(
    connection: Connection, statement: Executable, changes: Sequence[Change], page: FeedPage, site: AnyRow
) -> set[UUID]:
    """Returns the ids of the rows that it has written."""
    if not changes:
        return set()
    parameters: dict[str, Any] = {"this_listing": site.listing, "their_time": page.now, **_NEW.of(changes)}
    return {*await connection.scalars(statement, parameters | selection.parameters(page.types, page.controls))}
