"""The log of events. A change writes its rows in its own transaction, and a primary numbers them once committed."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from itertools import groupby
from operator import attrgetter
from typing import Any
from uuid import UUID

from pydantic_core import to_json
from sqlalchemy import (
    BigInteger,
    Boolean,
    ColumnElement,
    Executable,
    Text,
    bindparam,
    case,
    delete,
    func,
    select,
    update,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSON, insert

from shared.db import locks, role
from shared.db.blob_rows import select_columns
from shared.db.columns import Time, among_given, unindexed
from shared.db.engine import AnyRow, Connection, Database, as_dicts
from shared.db.notices import notice
from shared.db.tables import blobs, events, identity
from shared.units import to_microseconds
from shared.wire.blobs import Blob
from shared.wire.events import EventRow, Kind
from shared.wire.replication import BATCH_COUNT
from shared.wire.status import Role

GREW = "geoblob_events"
_EVENTS_IN_A_ROW = 100
_ROWS_IN_A_READ = 500
_BYTES_IN_A_READ = 2**19
_CLOCK_SKEW = timedelta(hours=1)

_row = events.c
_COMMON: dict[str, ColumnElement[Any]] = {
    "event": bindparam("event_kind", type_=Text),
    "at": func.coalesce(bindparam("event_at", type_=Time), func.clock_timestamp()),
    "by": bindparam("event_by", type_=Text),
    "site": func.coalesce(select(identity.c.name).scalar_subquery(), ""),
}
_OWN = {
    "type": bindparam("event_type", type_=Text),
    "items": func.unnest(bindparam("event_items", type_=ARRAY(Text, dimensions=1))),
}
RECORD = insert(events).from_select([*_COMMON, *_OWN], select(*_COMMON.values(), *_OWN.values()))
"""It takes what `of_blobs` returns, and may be a part of the statement that changes them."""
_BLOBS = select_columns("id", "type", "key", "size", "sha256", "created_at", "gaps").where(
    among_given(blobs.c.id, "ids")
)


def of_blobs(kind: Kind, by: str, at: datetime | None, of_one_type: Sequence[Blob | AnyRow]) -> dict[str, Any]:
    items = [
        {"key": blob.key, "blob_id": blob.id, "size": blob.size, "sha256": blob.sha256, "created_at": blob.created_at}
        | ({"deleted_at": gaps[-2], "live_since": gaps[-1]} if (gaps := getattr(blob, "gaps", None)) else {})
        for blob in of_one_type
    ]
    return _parameters(kind, by, at, of_one_type[0].type, items)


async def record_of_blobs(
    connection: Connection, kind: Kind, ids: Collection[UUID], by: str, at: datetime | None = None
) -> None:
    found = (await connection.execute(_BLOBS, {"ids": [*ids]})).all() if ids else ()
    for _, of_one_type in groupby(sorted(found, key=attrgetter("type", "key")), attrgetter("type")):
        await connection.execute(RECORD, of_blobs(kind, by, at, [*of_one_type]))


async def record(connection: Connection, kind: Kind, by: str, /, type: str | None = None, **details: Any) -> None:
    """Record an event that is not about one blob. No secret may be among the details."""
    await connection.execute(RECORD, _parameters(kind, by, None, type, [{"details": details}]))


def _parameters(kind: Kind, by: str, at: datetime | None, type: str | None, items: Sequence[object]) -> dict[str, Any]:
    rows = [
        to_json(items[start : start + _EVENTS_IN_A_ROW]).decode() for start in range(0, len(items), _EVENTS_IN_A_ROW)
    ]
    return {"event_kind": kind.value, "event_by": by, "event_at": at, "event_type": type, "event_items": rows}


def _microseconds(time: ColumnElement[Any]) -> ColumnElement[int]:
    return (func.extract("epoch", time) * 1_000_000).cast(BigInteger)


_NUMBERED, _UNNUMBERED = _row.position.is_not(None), _row.position.is_(None)
_BY_AGE = (_row.at, _row.serial)
_last = select(_row.id, _row.position).where(_NUMBERED).order_by(_row.position.desc()).limit(1)
_LAST = func.coalesce(_last.with_only_columns(_row.position).scalar_subquery(), 0)
_waiting = select(_row.id, *_BY_AGE).where(_UNNUMBERED).order_by(*_BY_AGE)
_END = select(
    _last.with_only_columns(_row.id).scalar_subquery(),
    _LAST,
    _waiting.with_only_columns(_row.id).limit(1).scalar_subquery().is_not(None),
)
# Positions are times, so that those of a restored or promoted primary come after what a reader has seen.
_picked = _waiting.where(role.ROLE == Role.PRIMARY).limit(BATCH_COUNT).subquery().c
_ranked = select(_picked.id, func.row_number().over(order_by=(_picked.at, _picked.serial)).label("rank")).subquery().c
_start = select(func.greatest(_LAST, _microseconds(func.clock_timestamp()))).scalar_subquery()
_NUMBER = (
    update(events)
    .where(_row.id == _ranked.id)
    .values(position=_start + _ranked.rank, epoch=select(identity.c.epoch).scalar_subquery())
)


async def end(db: Database) -> tuple[UUID | None, int, bool]:
    """The last numbered row's id and position, and whether any row waits for its position."""
    [(id, position, has_unnumbered)] = await db.fetch(_END)
    return id, position, has_unnumbered


async def number(db: Database) -> bool:
    """As a primary, give the committed rows their positions. True if there were any."""
    if not (await end(db))[2]:
        return False
    numbered = BATCH_COUNT
    while numbered == BATCH_COUNT:
        async with db.transaction() as connection:
            await locks.take(connection, locks.Lock.EVENTS)
            numbered = (await connection.execute(_NUMBER)).rowcount
            await connection.execute(select(notice(GREW)))
    return True


def _some(items: ColumnElement[Any], only: ColumnElement[bool], *order: ColumnElement[Any]) -> Executable:
    """The first rows in this order, up to a count and a size."""
    columns = (_row[name] for name in EventRow.model_fields if name != "items")
    ahead = func.sum(func.octet_length(items)).over(order_by=order, rows=(None, -1))
    first = select(*columns, items.label("items"), func.coalesce(ahead, 0).label("ahead")).where(only)
    rows = first.order_by(*order).limit(_ROWS_IN_A_READ).subquery()
    return select(rows).where(rows.c.ahead < _BYTES_IN_A_READ)


_is_wanted = bindparam("of_all_kinds", type_=Boolean) | among_given(_row.event, "kinds")
_wanted_items, _from = case((_is_wanted, _row["items"]), else_="[]"), bindparam("start", type_=BigInteger)
_FROM_A_POSITION = {
    False: _some(_wanted_items, _row.position >= _from, _row.position),
    True: _some(_wanted_items, _row.position <= _from, _row.position.desc()),
}
_FIRST_UNNUMBERED = _some(_row["items"], _UNNUMBERED, *_BY_AGE)


async def read(
    db: Database, position: int, kinds: Collection[str] | None = None, *, backwards: bool = False
) -> list[EventRow]:
    """Some rows from this position on, itself included. Those of other kinds come without their items."""
    return await _rows(
        db, _FROM_A_POSITION[backwards], start=position, kinds=list(kinds or ()), of_all_kinds=kinds is None
    )


async def start_of_term_after(db: Database, epoch: int) -> int | None:
    """The first position that a later primary has given out."""
    later = select(_row.position).where(_NUMBERED, _row.epoch > epoch).order_by(_row.epoch, _row.position).limit(1)
    return next((position for (position,) in await db.fetch(later)), None)


async def unnumbered(db: Database) -> list[EventRow]:
    return await _rows(db, _FIRST_UNNUMBERED)


async def _rows(db: Database, statement: Executable, **parameters: Any) -> list[EventRow]:
    return [EventRow(**row) for row in as_dicts(await db.fetch(statement, **parameters))]


async def count_own(db: Database, kind: Kind, since: datetime) -> int:
    """How many such events this site has recorded from then on."""
    own = unindexed(_row.event == kind.value, _row.site == _COMMON["site"], _row.at >= since)
    total = select(func.coalesce(func.sum(func.json_array_length(_row["items"].cast(JSON))), 0)).where(own)
    numbered = total.where(_row.position >= to_microseconds(since - _CLOCK_SKEW)).scalar_subquery()
    [(count,)] = await db.fetch(select(numbered + total.where(_UNNUMBERED).scalar_subquery()))
    return int(count)


async def has(db: Database, id: UUID, position: int) -> bool:
    return [(position,)] == await db.fetch(select(_row.position).where(_row.id == id))


async def accept(connection: Connection, rows: Sequence[EventRow]) -> None:
    """As a primary, add another site's rows, to be numbered like its own."""
    if rows:
        new = [row.model_dump(exclude={"position", "epoch"}) for row in rows]
        await connection.execute(insert(events).on_conflict_do_nothing(), new)


async def mirror(connection: Connection, rows: Sequence[EventRow]) -> None:
    """As a secondary, store the primary's rows."""
    if rows:
        adding = insert(events)
        storing = adding.on_conflict_do_update(
            index_elements=["id"], set_={name: adding.excluded[name] for name in ("position", "epoch")}
        )
        await connection.execute(storing, [row.model_dump() for row in rows])
        await connection.execute(select(notice(GREW)))


async def unnumber_the_last(connection: Connection) -> None:
    """Take back positions that the primary may not know. The rows are then offered to it, so none is lost."""
    last = func.array(_last.with_only_columns(_row.id).limit(_ROWS_IN_A_READ).scalar_subquery())
    await connection.execute(update(events).where(_row.id == func.any(last)).values(position=None))


async def forget_old(db: Database, retention: float) -> bool:
    """Delete a batch of the rows that are older. True if there may be more."""
    cutoff, deleted = func.now() - timedelta(seconds=retention), 0
    numbered = select(_row.id).where(_row.position < _microseconds(cutoff)).order_by(_row.position)
    for old in (numbered, _waiting.with_only_columns(_row.id).where(_row.at < cutoff)):
        batch = func.array(old.limit(_ROWS_IN_A_READ).scalar_subquery())
        deleted += await db.execute(delete(events).where(_row.id == func.any(batch)))
    return deleted >= _ROWS_IN_A_READ
