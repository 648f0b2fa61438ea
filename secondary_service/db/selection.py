"""Which blobs this site wants: those that the types' switches and its own filters let through."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Text, and_, any_, bindparam, exists, func, select, true, update
from sqlalchemy.dialects.postgresql import ARRAY, insert

from secondary_service.db.machine import sync, verification
from secondary_service.db.tables import SCHEMA, identity, registry, traffic, types
from shared.db.columns import among, among_given
from shared.db.engine import AnyRow, Connection
from shared.db.trash import in_trash
from shared.wire.admin import BlobType, Controls
from shared.wire.replication import FeedPage, Prune
from shared.work.moves import locked

_row = registry.c
_LIVE = _row.deleted_at.is_(None)
_TYPES = select(types)


def wanted(type: ColumnElement[Any], key: ColumnElement[Any]) -> ColumnElement[bool]:
    """It takes the parameters that `parameters` makes."""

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
    return not await _switched(connection, page) and not _filters_differ(page, site)


async def apply(connection: Connection, page: FeedPage, site: AnyRow) -> None:
    """Excluding a blob stops its download and leaves its copy."""
    switched = await _switched(connection, page)
    for type in switched:
        values = type.model_dump()
        await connection.execute(
            insert(types).values(values).on_conflict_do_update(index_elements=["name"], set_=values)
        )
    if _filters_differ(page, site):
        await _choose_again(connection, page, true())
    elif switched:
        await _choose_again(connection, page, among(_row.type, [type.name for type in switched]))
    if page.controls != Controls(**site.controls):
        await connection.execute(update(identity).values(controls=page.controls.model_dump()))
        await connection.execute(update(traffic).values(busy_until=func.now()))


async def prune_if_ordered(connection: Connection, page: FeedPage, site: AnyRow) -> None:
    """Only at the end of the feed, so that it also reaches what was replaced just before the order."""
    if page.prune and page.position >= page.head and (not site.pruned_at or page.prune.requested_at > site.pruned_at):
        await _prune(connection, page.prune)


async def _switched(connection: Connection, page: FeedPage) -> list[BlobType]:
    known = {row.name: BlobType(**row._mapping) for row in await connection.execute(_TYPES)}
    return [type for type in page.types if known.get(type.name) != type]


def _filters_differ(page: FeedPage, site: AnyRow) -> bool:
    known = Controls(**site.controls)
    return (known.include, known.exclude) != (page.controls.include, page.controls.exclude)


async def _choose_again(connection: Connection, page: FeedPage, only: ColumnElement[bool]) -> None:
    """A copy that is wanted again leaves the trash and is verified anew, or is downloaded if it has been purged."""
    flipping = locked(registry, _LIVE, only, _row.wanted != wanted(_row.type, _row.key).self_group())
    flip = update(registry).where(flipping).values(wanted=~_row.wanted, trashed_at=None, purged_at=None)
    off_the_schedule = verification.statement("reset", flipping, ~_row.wanted, _row.has_copy)
    await connection.execute(off_the_schedule, parameters(page.types, page.controls))
    await connection.execute(flip, parameters(page.types, page.controls))
    await connection.execute(sync.statement("release", ~_row.wanted))


async def _prune(connection: Connection, order: Prune) -> None:
    """The rows stay live: only this site's copies go to its trash."""
    excluded = locked(
        registry, _LIVE, ~_row.wanted, _row.has_copy, _row.trashed_at.is_(None), ~wanted(_row.type, _row.key)
    )
    trashing = update(registry).where(excluded).values(trashed_at=func.now())
    await connection.execute(trashing, parameters(order.types, order.controls))
    # An old version waits in the trash for its successor's copy, which an excluded key never gets.
    successor = registry.alias().c
    never_comes = exists().where(
        successor.type == _row.type, successor.key == _row.key, successor.deleted_at.is_(None), ~successor.wanted
    )
    waiting = locked(registry, in_trash(SCHEMA), _row.replaced, never_comes, ~wanted(_row.type, _row.key))
    releasing = update(registry).where(waiting).values(replaced=False)
    await connection.execute(releasing, parameters(order.types, order.controls))
    await connection.execute(update(identity).values(pruned_at=order.requested_at))
