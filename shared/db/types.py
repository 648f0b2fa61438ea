"""The types that a site has."""

import re

from sqlalchemy import bindparam, delete, func, select

from shared.db.blob_rows import OVERRIDDEN, OVERRIDDEN_UNTIL, UNDECIDED
from shared.db.columns import unindexed
from shared.db.engine import Connection, Database
from shared.db.tables import blobs, deltas, types
from shared.wire.admin import TypeRecord
from shared.wire.errors import GeoblobError
from shared.wire.keys import TYPE_NAME

_counted = select(func.coalesce(func.sum(deltas.c.count), 0)).where(deltas.c.type == types.c.name).scalar_subquery()
_locked = select(blobs.c.id).where(OVERRIDDEN, unindexed(blobs.c.type == types.c.name)).correlate(types)
EXISTS = ~types.c.removed | (_counted != 0) | _locked.order_by(OVERRIDDEN_UNTIL).limit(1).scalar_subquery().is_not(None)
"""A removed type lasts while a site has live, stranded or locked blobs of it, as one that is behind does."""

_ALL = select(types).where(EXISTS).order_by(types.c.name)
_NAMED = select(types).where(types.c.name == bindparam("named"), EXISTS)


async def listed(connection: Connection) -> list[TypeRecord]:
    return [TypeRecord(**row._mapping) for row in await connection.execute(_ALL)]


async def named(connection: Connection, name: str) -> TypeRecord | None:
    if not re.fullmatch(TYPE_NAME, name):
        return None
    row = (await connection.execute(_NAMED, {"named": name})).first()
    return TypeRecord(**row._mapping) if row else None


async def require(connection: Connection, name: str) -> TypeRecord:
    if found := await named(connection, name):
        return found
    hint = f"`geoblob types add {name}` makes it" if re.fullmatch(TYPE_NAME, name) else "see `geoblob types`"
    raise GeoblobError("unknown_type", f"There is no type {name[:80]!r}; {hint}.")


async def forget_removed(db: Database) -> None:
    """Delete the rows of removed types, unless a blob of theirs could still come back to life."""
    undecided = select(blobs.c.id).where(blobs.c.type == types.c.name, UNDECIDED).limit(1).scalar_subquery()
    if await db.fetch(select(types.c.name).where(types.c.removed).limit(1)):
        await db.execute(delete(types).where(~EXISTS, undecided.is_(None)))
