"""Exact counts whose cost does not grow with the tables."""

from collections.abc import Sequence
from datetime import datetime
from enum import IntEnum
from functools import cache
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Executable, FromClause, Select, delete, func, insert, select

from shared.db import locks
from shared.db.engine import AnyRow, Connection, Database
from shared.db.schema import Schema

_FOLD_FROM = 200


class Verdict(IntEnum):
    """What verification says of a copy, whether or not it is being read again right now. The triggers compute it."""

    WAITING = 0
    VERIFIED = 1
    FAILED = 2


@cache
def _totals(deltas: FromClause) -> Select[*tuple[Any, ...]]:
    groups = [column for column in deltas.c if column.name not in ("count", "bytes")]
    count, size = (func.sum(deltas.c[name]).cast(BigInteger) for name in ("count", "bytes"))
    return (
        select(*groups, count.label("blobs"), size.label("bytes")).group_by(*groups).having((count != 0) | (size != 0))
    )


async def totals(connection: Connection, schema: Schema) -> Sequence[AnyRow]:
    """One row per group, with its number of `blobs` and their `bytes`."""
    return (await connection.execute(_totals(schema.counts))).all()


async def fold(db: Database, schema: Schema) -> None:
    """Replace the deltas with their sums, once there are enough to be worth a write."""
    [(rows,)] = await db.fetch(select(func.count()).select_from(schema.counts))
    if rows >= _FOLD_FROM:
        async with db.transaction() as connection:
            if rows > len(await totals(connection, schema)) and await locks.try_take(connection, locks.Lock.COUNTS):
                await connection.execute(_folding(schema))


@cache
def _folding(schema: Schema) -> Executable:
    deltas = delete(schema.counts).returning(schema.counts).cte("deltas")
    return insert(schema.counts).from_select(list(schema.counts.c), _totals(deltas))


async def types_with_oldest_check(connection: Connection, schema: Schema) -> Sequence[AnyRow]:
    return (await connection.execute(_types_with_oldest_check(schema))).all()


@cache
def _types_with_oldest_check(schema: Schema) -> Executable:
    states, types = schema.states, schema.types
    verified_at = states.c.verified_at
    verified = select(verified_at).where(states.c.type == types.c.name, schema.expected, verified_at.is_not(None))
    oldest = verified.order_by(verified_at).limit(1)
    return select(types, oldest.scalar_subquery().label("oldest_verified_at")).order_by(types.c.name)


def open_requests(schema: Schema, *only: ColumnElement[bool]) -> ColumnElement[int]:
    return select(func.count()).where(schema.requests.c.finished_at.is_(None), *only).scalar_subquery()


def unverified_since(schema: Schema, *only: ColumnElement[bool]) -> ColumnElement[datetime]:
    since = schema.states.c.unverified_since
    return select(since).where(schema.expected, since.is_not(None), *only).order_by(since).limit(1).scalar_subquery()
