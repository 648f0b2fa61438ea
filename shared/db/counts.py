"""Exact counts whose cost does not grow with the tables."""

from collections.abc import Sequence
from datetime import datetime
from enum import IntEnum
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, FromClause, Select, delete, func, insert, select

from shared.db import locks
from shared.db.blob_rows import EXPECTED
from shared.db.engine import AnyRow, Connection, Database
from shared.db.tables import deltas, requests, states, types
from shared.db.types import EXISTS

_FOLD_FROM = 200


class Verdict(IntEnum):
    """What verification says of a copy, whether or not it is being read again right now. The triggers compute it."""

    WAITING = 0
    VERIFIED = 1
    FAILED = 2


def _sums(rows: FromClause) -> Select[*tuple[Any, ...]]:
    groups = [column for column in rows.c if column.name not in ("count", "bytes")]
    count, size = (func.sum(rows.c[name]).cast(BigInteger) for name in ("count", "bytes"))
    return (
        select(*groups, count.label("blobs"), size.label("bytes")).group_by(*groups).having((count != 0) | (size != 0))
    )


_TOTALS = _sums(deltas)
_FOLD = insert(deltas).from_select(list(deltas.c), _sums(delete(deltas).returning(deltas).cte("deltas")))
_verified = select(states.c.verified_at).where(
    states.c.type == types.c.name, EXPECTED, states.c.verified_at.is_not(None)
)
_oldest = _verified.order_by(states.c.verified_at).limit(1).scalar_subquery()
_TYPES_WITH_OLDEST_CHECK = select(types, _oldest.label("oldest_verified_at")).where(EXISTS).order_by(types.c.name)


async def totals(connection: Connection) -> Sequence[AnyRow]:
    """One row per group, with its number of `blobs` and their `bytes`."""
    return (await connection.execute(_TOTALS)).all()


async def fold(db: Database) -> None:
    """Replace the deltas with their sums, once there are enough to be worth a write."""
    [(rows,)] = await db.fetch(select(func.count()).select_from(deltas))
    if rows >= _FOLD_FROM:
        async with db.transaction() as connection:
            if rows > len(await totals(connection)) and await locks.try_take(connection, locks.Lock.COUNTS):
                await connection.execute(_FOLD)


async def types_with_oldest_check(connection: Connection) -> Sequence[AnyRow]:
    return (await connection.execute(_TYPES_WITH_OLDEST_CHECK)).all()


def open_requests(*only: ColumnElement[bool]) -> ColumnElement[int]:
    return select(func.count()).where(requests.c.finished_at.is_(None), *only).scalar_subquery()


def unverified_since(*only: ColumnElement[bool]) -> ColumnElement[datetime]:
    since = states.c.unverified_since
    return select(since).where(EXPECTED, since.is_not(None), *only).order_by(since).limit(1).scalar_subquery()
