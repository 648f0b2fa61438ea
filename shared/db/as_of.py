"""What keys held at a time. Rows stay for good, so the answer never changes, though the bytes may be purged."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from datetime import UTC, datetime
from functools import cache
from types import SimpleNamespace
from typing import Any, TypeVar

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Executable, Uuid, and_, any_, bindparam, func, select
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.sql.base import ReadOnlyColumnCollection

from shared.db.blob_rows import NO_DELETE, select_view
from shared.db.catalog import Catalog
from shared.db.columns import Time, given_keys, unindexed
from shared.db.cursors import decode_cursor, encode_cursor
from shared.db.engine import Database, as_dicts
from shared.db.history import StoredVersion
from shared.db.key_walk import LIVE_KEYS, KeyRange, key_batches, keys_with
from shared.db.tables import blobs, identity
from shared.wire.blobs import Page
from shared.wire.errors import GeoblobError
from shared.wire.keys import check_any_key
from shared.wire.replication import BATCH_COUNT
from shared.wire.status import Role
from shared.wire.versions import PastBlob

View = TypeVar("View", bound=BaseModel)

_ORDER = ("key",)
_MOST_KEYS_FOR_A_PAGE = 50_000
_THEN = bindparam("then", type_=Time)
DELETED_SINCE = keys_with(blobs.c.deleted_at > _THEN)
_site = identity.c
_HAS_CAUGHT_UP_SINCE = select(_site.role).where(
    _site.role == Role.SECONDARY, ~_site.relisting, _site.caught_up_at > func.greatest(_THEN, _site.created_at)
)


def had_its_key_then(row: ReadOnlyColumnCollection[str, Any]) -> ColumnElement[bool]:
    """Whether a blob was live at the time `then`, given that it is live now or was deleted after that."""
    return and_(row.created_at <= _THEN, func.coalesce(func.width_bucket(_THEN, row.gaps), 0) % 2 == 0)


def _is_forgotten(row: ReadOnlyColumnCollection[str, Any]) -> ColumnElement[bool]:
    return and_(~row.replaced, ~row.is_version, row.trashed_at.is_(None) | (row.revision == NO_DELETE))


def _holder_then(key: ColumnElement[str]) -> ColumnElement[object]:
    """The id of the key's blob at that time.

    Two can claim a time: 0.1.0 recorded no gaps, and a returned blob lived in another history. The first to go wins,
    and the newest of those that one failover ended. One that is stranded or discarded does not count, since the other
    sites do not know it.
    """
    row, other = blobs.alias().c, blobs.alias().c
    of_key = select(row.id).where(row.type == bindparam("of_type"), row.key == key).correlate_except(row.id.table)
    had_it = of_key.where(unindexed(had_its_key_then(row)))
    ended_with_it = select(other.id).where(
        other.type == row.type, other.key == row.key, other.deleted_at == row.deleted_at
    )
    newer = ended_with_it.where(
        unindexed(other.created_at > row.created_at, had_its_key_then(other), ~_is_forgotten(other))
    )
    is_newest = newer.correlate_except(other.id.table).limit(1).scalar_subquery().is_(None)
    counts = unindexed(~_is_forgotten(row), is_newest)
    deleted_since = had_it.where(row.deleted_at > _THEN, counts).order_by(row.deleted_at).limit(1)
    return func.coalesce(deleted_since.scalar_subquery(), had_it.where(row.deleted_at.is_(None)).scalar_subquery())


_given = given_keys()
_holders = func.array(select(_holder_then(_given.c.key)).select_from(_given).scalar_subquery(), type_=ARRAY(Uuid))
HELD_A_KEY_THEN = blobs.c.id == any_(_holders)
"""A statement with this condition takes the parameters `of_type`, `keys` and `then`."""


@cache
def _blobs_then(view: type[BaseModel]) -> Executable:
    return select_view(view).where(HELD_A_KEY_THEN)


async def require_past(db: Database, then: datetime) -> datetime:
    """Return the time by the site's clock, unless that is before `then`."""
    now: datetime = (await db.fetch(select(func.clock_timestamp())))[0][0]
    if then > now:
        times = (time.astimezone(UTC).isoformat(timespec="seconds") for time in (then, now))
        raise GeoblobError("invalid_request", "{} is in the future. At this site it is {}.".format(*times))
    return now


async def _require_known(catalog: Catalog, type: str, name: str, then: datetime) -> None:
    """Raise unless the site knows of every change up to that time. It may be behind on later ones."""
    await catalog.check_type(type)
    await require_past(catalog.db, then)
    if not await catalog.db.fetch(_HAS_CAUGHT_UP_SINCE, then=then):
        await catalog.confirm_absence(f"{type}/{name}")


async def blobs_then(db: Database, view: type[View], type: str, keys: Sequence[str], then: datetime) -> dict[str, View]:
    rows = await db.fetch(_blobs_then(view), of_type=type, keys=keys, then=then)
    return {row["key"]: view(**row) for row in as_dicts(rows)}


def keys_since(db: Database, type: str, keys: KeyRange, then: datetime, size: int) -> AsyncGenerator[list[str]]:
    """The keys that have had a blob at any time from then on, in batches."""
    return key_batches(db, type, keys, size, LIVE_KEYS, DELETED_SINCE, then=then)


async def find_then(catalog: Catalog, type: str, key: str, then: datetime) -> StoredVersion:
    await _require_known(catalog, type, key, then)
    if blob := (await blobs_then(catalog.db, StoredVersion, type, [check_any_key(key)], then)).get(key):
        return blob.as_it_was()
    raise GeoblobError("not_found", f"There was no blob {type}/{key} at {then.isoformat()}.")


async def page_then(
    catalog: Catalog, type: str, prefix: str, then: datetime, cursor: str | None, limit: int
) -> Page[PastBlob]:
    """The blobs that were live then, in order of key. A page ends early after many keys that had none."""
    await _require_known(catalog, type, prefix, then)
    keys = KeyRange.of(prefix=prefix)._replace(after=str(decode_cursor(cursor, _ORDER)[0]) if cursor else "")
    items: list[PastBlob] = []
    seen = 0
    async with aclosing(keys_since(catalog.db, type, keys, then, min(max(limit + 1, 100), BATCH_COUNT))) as batches:
        async for batch in batches:
            found = await blobs_then(catalog.db, PastBlob, type, batch, then)
            items += [found[key] for key in batch if key in found]
            if items[limit:] or (seen := seen + len(batch)) >= _MOST_KEYS_FOR_A_PAGE:
                last = SimpleNamespace(key=items[limit - 1].key if items[limit:] else batch[-1])
                return Page[PastBlob](items=items[:limit], next_cursor=encode_cursor(last, _ORDER))
    return Page[PastBlob](items=items)
