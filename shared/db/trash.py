"""Listing and finding what is in a site's trash."""

from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from sqlalchemy import and_, case, func, select
from sqlalchemy.dialects.postgresql import distinct_on

from shared.db.blob_rows import HELD, IN_TRASH, KEPT, OVERRIDDEN
from shared.db.catalog import Catalog, StoredBlob, under_prefix
from shared.db.engine import Database
from shared.db.tables import blobs, states
from shared.wire.blobs import Page
from shared.wire.errors import GeoblobError
from shared.wire.keys import check_any_key
from shared.wire.recovery import TrashedBlob

PREVIEW_LIMIT = 20_000
"""How many keys the preview of a restore looks at."""
LAST_DELETED_AT = func.greatest(blobs.c.deleted_at, blobs.c.changed_at)
"""When a blob lost its key or, if it then was a version, when that was deleted."""


async def trash_page(
    catalog: Catalog, type: str, prefix: str, cursor: str | None, limit: int, deleted_since: datetime | None
) -> Page[TrashedBlob]:
    await catalog.check_type(type)
    row = blobs.c
    only = [row.type == type, under_prefix(prefix), IN_TRASH, HELD]
    if deleted_since:
        only.append(case((KEPT, row.trashed_at), else_=LAST_DELETED_AT) >= deleted_since)
    return await catalog.listing(TrashedBlob, ("key", "id"), cursor, limit, *only)


async def has_version_in_trash(catalog: Catalog, type: str, key: str) -> bool:
    await catalog.check_type(type)
    of_key = (blobs.c.type == type, blobs.c.key == check_any_key(key), IN_TRASH, HELD)
    return bool((await catalog.listing(TrashedBlob, ("key", "id"), None, 1, *of_key)).items)


async def find_in_trash(catalog: Catalog, type: str, id: UUID) -> StoredBlob:
    """A blob in this site's trash, or one whose lock the primary has overridden. Raises if it is neither."""
    await catalog.check_type(type)
    if found := await catalog.by_ids(StoredBlob, [id], blobs.c.type == type, IN_TRASH | OVERRIDDEN, HELD):
        return found[0]
    raise GeoblobError("not_found", f"This site's trash has no {type} with the id {id}.")


class RestorePreview(NamedTuple):
    """What restoring a prefix without `replace` would do, by the last version of each key that is in the trash."""

    type: str
    prefix: str
    restored: int
    bytes: int
    taken: int
    """Keys that were deleted and have a live blob again."""
    overwritten: int
    """Keys whose last version in the trash was replaced, and not deleted."""
    complete: bool
    """False if there are more than `PREVIEW_LIMIT` keys. The numbers are then those of the first ones."""


async def preview_restore(db: Database, type: str, prefix: str) -> RestorePreview | None:
    """What a restore would do. None unless the prefix is a folder with something in the trash."""
    row, live = blobs.c, blobs.alias("live").c
    last = (
        select(row.id, row.key, row.size, row.replaced)
        .where(row.type == type, under_prefix(prefix), IN_TRASH)
        .ext(distinct_on(row.key))
        .order_by(row.key, row.deleted_at.desc())
        .limit(PREVIEW_LIMIT + 1)
        .subquery()
        .c
    )
    # Scalar subqueries are looked up row by row; for an EXISTS, PostgreSQL may first hash the whole table.
    holder = select(live.id).where(live.type == type, live.key == last.key, live.deleted_at.is_(None)).scalar_subquery()
    has_copy = select(states.c.has_copy).where(states.c.id == last.id).scalar_subquery()
    deleted = and_(~last.replaced, has_copy)
    free = and_(deleted, holder.is_(None))
    [(is_folder, *numbers)] = await db.fetch(
        select(
            func.bool_or(last.key != prefix),
            func.count().filter(free),
            func.coalesce(func.sum(last.size).filter(free), 0),
            func.count().filter(deleted, holder.is_not(None)),
            func.count().filter(last.replaced),
            func.count() <= PREVIEW_LIMIT,
        )
    )
    return RestorePreview(type, prefix, *numbers) if is_folder else None
