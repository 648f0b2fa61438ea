"""Finding the row whose token was presented."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Executable, Select, Table, bindparam, func, or_, select

from shared.db.columns import Sha256, unindexed
from shared.db.engine import AnyRow, Database
from shared.db.tables import tokens
from shared.tokens import hash_start_in, s3_keys_of
from shared.wire.access import Grant, S3Keys


async def holder_in(db: Database, table: Table, token_hash: str) -> AnyRow | None:
    """The row of `tokens` or `sites` for which this hash works now.

    The time that the lookup takes can reveal only something of a hash, which does not help to find its token.
    """
    return next(iter(await db.fetch(_holder(table), given=token_hash)), None)


async def s3_holders(db: Database, access_key_ids: Iterable[str]) -> dict[str, tuple[Grant, S3Keys]]:
    """For each of these access keys that works now, what its token grants, and its keys."""
    found = {}
    for id in access_key_ids:
        if (start := hash_start_in(id)) and (holder := await holder_by_start(db, start, needs_s3=True)):
            found[id] = holder[0], s3_keys_of(holder[1])
    return found


async def holder_by_start(db: Database, start: str, *, needs_s3: bool = False) -> tuple[Grant, str] | None:
    """What the token whose hash starts so grants now, and its whole hash."""
    for row in await db.fetch(_HOLDER_BY_START, low=start.ljust(64, "0"), high=start.ljust(64, "f")):
        if row.s3 or not needs_s3:
            return Grant(**row._mapping), row.token_hash if row.token_hash.startswith(start) else row.previous_hash
    return None


async def s3_keys_named(db: Database, name: str) -> S3Keys | None:
    rows = await db.fetch(select(tokens.c.token_hash).where(tokens.c.name == name, tokens.c.s3))
    return s3_keys_of(rows[0].token_hash) if rows else None


@cache
def _holder(table: Table) -> Executable:
    return _holder_where(table, lambda hash: hash == bindparam("given", type_=Sha256))


def _holder_where(table: Table, fits: Callable[[ColumnElement[str]], ColumnElement[bool]]) -> Select[*tuple[Any, ...]]:
    row = table.c
    overlapping = fits(row.previous_hash) & (row.previous_until > func.now())
    unexpired = [or_(row.expires_at.is_(None), row.expires_at > func.now())] if "expires_at" in row else []
    return select(table).where(fits(row.token_hash) | overlapping, unindexed(*unexpired))


_RANGE = (bindparam("low", type_=Sha256), bindparam("high", type_=Sha256))
_HOLDER_BY_START = _holder_where(tokens, lambda hash: hash.between(*_RANGE))
