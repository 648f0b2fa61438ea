"""Which blobs this site wants: those that the types' switches and its own filters let through."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from sqlalchemy import ColumnElement, Text, and_, any_, bindparam, func, select, update
from sqlalchemy.dialects.postgresql import ARRAY, insert

from secondary_service.db.identity import lock as lock_identity
from shared.db import counts, requests, tables
from shared.db.blob_rows import EXCLUDED, KEPT, LIVE, LOCKED, of_its_state, select_columns
from shared.db.columns import among, among_given, unindexed, with_ids
from shared.db.engine import AnyRow, Connection, Database, as_dicts
from shared.db.requests import Redo
from shared.db.tables import blobs, identity, states, traffic, types
from shared.wire.admin import BlobType, Controls, TypeRecord
from shared.wire.blobs import SyncState
from shared.wire.recovery import RedoRequest
from shared.wire.replication import FeedPage, Prune
from shared.work.moves import lock_rows
from shared.work.sync import sync
from shared.work.verification import verification

_blob, _state = blobs.c, states.c
_TYPES = select(types)
IS_CHOOSING = counts.open_requests(tables.requests.c.action == Redo.SELECT) > 0
"""Some rows may not follow the latest filters and switches yet."""
_IS_CHOOSING = select(IS_CHOOSING)


class PruneRequest(RedoRequest):
    order: Prune


def wanted(type: ColumnElement[Any], key: ColumnElement[Any]) -> ColumnElement[bool]:
    """Whether the site wants this key. The statement takes the parameters that `parameters` makes."""

    def under(selectors: str) -> ColumnElement[bool]:
        starts = any_(bindparam(selectors, type_=ARRAY(Text, dimensions=1)))
        return func.concat(type, "/", key, "/").bool_op("^@")(starts)

    return and_(among_given(type, "enabled_types"), under("included"), ~under("excluded"))


def parameters(all_types: Sequence[BlobType], controls: Controls) -> dict[str, list[str]]:
    return {
        "enabled_types": [type.name for type in all_types if type.replication_enabled],
        "included": [f"{selector}/" for selector in controls.include] or [""],
        "excluded": [f"{selector}/" for selector in controls.exclude],
    }


async def is_current(connection: Connection, page: FeedPage, site: AnyRow) -> bool:
    known = await _known_types(connection)
    return all(known.get(type.name) == _as_row(type) for type in page.type_records) and not _filters_differ(page, site)


async def apply(connection: Connection, page: FeedPage, site: AnyRow) -> None:
    """Store the page's types and controls. New blobs follow them at once, and a request takes them to the others."""
    switched = await _store_types(connection, page.type_records)
    if site.cursor or site.listing:  # else the registry is empty
        for name in [None] if _filters_differ(page, site) else switched:
            await requests.record(connection, Redo.SELECT, RedoRequest(type=name))
    if page.controls != Controls(**site.controls):
        await connection.execute(update(identity).values(controls=page.controls.model_dump()))
        await connection.execute(update(traffic).values(busy_until=func.now()))


async def prune_if_ordered(connection: Connection, page: FeedPage, site: AnyRow) -> None:
    """Record a new order to prune, at the end of the feed so that it reaches what was replaced just before."""
    if page.prune and page.position >= page.head and (not site.pruned_at or page.prune.requested_at > site.pruned_at):
        await requests.record(connection, Redo.PRUNE, PruneRequest(order=page.prune))
        await connection.execute(update(identity).values(pruned_at=page.prune.requested_at))


async def choose(connection: Connection, ids: Sequence[UUID]) -> list[UUID]:
    """Bring these blobs in line with the filters and switches, and return those whose download it has stopped.

    An excluded blob keeps its copy. One that is wanted again leaves the trash and is verified anew, or is downloaded
    if it has been purged.
    """
    if not ids:
        return []
    controls = Controls(**(await lock_identity(connection)).controls)
    current = parameters([BlobType(**row) for row in (await _known_types(connection)).values()], controls)
    differs = with_ids(blobs, ids, KEPT, _state.wanted != wanted(_blob.type, _blob.key).self_group())
    flipping = (await connection.execute(select_columns("id", "wanted", "trashed_at").where(differs), current)).all()
    await lock_rows(connection, [row.id for row in flipping])
    if pruned := [row.id for row in flipping if row.trashed_at]:
        await connection.execute(update(blobs).where(among(_blob.id, pruned)).values(trashed_at=None, purged_at=None))
    if included := [row.id for row in flipping if not row.wanted]:
        await connection.execute(verification.statement("reset", among(_state.id, included)).values(wanted=True))
    if not (excluded := [row.id for row in flipping if row.wanted]):
        return []
    excluding = update(states).where(among(_state.id, excluded)).values(wanted=False).returning(_state.id, _state.state)
    started = [row.id for row in await connection.execute(excluding) if row.state == SyncState.STARTED]
    return await sync.fire_on(connection, "release", started)


async def is_choosing(db: Database) -> bool:
    return bool((await db.fetch(_IS_CHOOSING))[0][0])


async def exclude_among(db: Database, ids: Sequence[UUID]) -> list[UUID]:
    """Stop the downloads of those blobs that an unfinished change of the filters excludes, and return them."""
    if not await is_choosing(db):
        return []
    async with db.transaction() as connection:
        return await choose(connection, ids)


async def prune(connection: Connection, ids: Sequence[UUID], order: Prune) -> None:
    """Move the copies that are excluded, and were when it was ordered, to this site's trash, unless locked."""
    await choose(connection, ids)
    excluded = select_columns("id").where(with_ids(blobs, ids, EXCLUDED, ~wanted(_blob.type, _blob.key)))
    ids = list(await connection.scalars(excluded, parameters(order.types, order.controls)))
    # A replaced blob waits in the trash for its successor's copy, which an excluded key never gets.
    old = blobs.alias().c
    of_its_key = select(old.id).where(old.type == _blob.type, old.key == _blob.key)
    waiting = of_its_key.where(old.trashed_at.is_not(None), old.purged_at.is_(None), unindexed(old.replaced))
    each_waiting = select(func.unnest(func.array(waiting.scalar_subquery()))).where(with_ids(blobs, ids, LIVE))
    versions = list(await connection.scalars(each_waiting))

    await lock_rows(connection, [*ids, *versions])
    copies = with_ids(blobs, ids, of_its_state(_state.has_copy), _blob.trashed_at.is_(None), ~LOCKED)
    await connection.execute(update(blobs).where(copies).values(trashed_at=func.now()))
    await connection.execute(update(blobs).where(among(_blob.id, versions)).values(replaced=False))


async def _known_types(connection: Connection) -> dict[str, dict[str, Any]]:
    return {row["name"]: row for row in as_dicts((await connection.execute(_TYPES)).all())}


async def _store_types(connection: Connection, given: Sequence[TypeRecord]) -> list[str]:
    """Store the primary's types, mark the others as removed, and return those whose switch has changed."""
    known = await _known_types(connection)
    rows = {name: row | {"removed": True} for name, row in known.items()} | {type.name: _as_row(type) for type in given}
    for name, row in rows.items():
        if row != known.get(name):
            await connection.execute(insert(types).values(row).on_conflict_do_update(index_elements=["name"], set_=row))
    return [name for name, row in known.items() if row["replication_enabled"] != rows[name]["replication_enabled"]]


def _as_row(type: TypeRecord) -> dict[str, Any]:
    return {**type.model_dump(), "removed": False}


def _filters_differ(page: FeedPage, site: AnyRow) -> bool:
    known = Controls(**site.controls)
    return (known.include, known.exclude) != (page.controls.include, page.controls.exclude)
