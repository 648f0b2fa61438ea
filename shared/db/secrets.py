"""Finding the row whose token was presented."""

from functools import cache

from sqlalchemy import Executable, Table, bindparam, func, or_, select

from shared.db.columns import Sha256, unindexed
from shared.db.engine import AnyRow, Database


async def holder_in(db: Database, table: Table, token_hash: str) -> AnyRow | None:
    """The row of `tokens` or `sites` for which this hash works now.

    The time that the lookup takes can reveal only something of a hash, which does not help to find its token.
    """
    return next(iter(await db.fetch(_holder(table), given=token_hash)), None)


@cache
def _holder(table: Table) -> Executable:
    row, given = table.c, bindparam("given", type_=Sha256)
    overlapping = (row.previous_hash == given) & (row.previous_until > func.now())
    unexpired = [or_(row.expires_at.is_(None), row.expires_at > func.now())] if "expires_at" in row else []
    return select(table).where((row.token_hash == given) | overlapping, unindexed(*unexpired))
