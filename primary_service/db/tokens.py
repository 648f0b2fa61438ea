"""Users' tokens."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import Delete, Interval, Table, Update, bindparam, delete, func, select, update
from sqlalchemy.dialects.postgresql import insert

from shared.db.engine import AnyRow, Connection, Database, as_dicts
from shared.db.tables import tokens
from shared.site import ADMIN
from shared.wire.access import Scope, TokenRequest
from shared.wire.errors import GeoblobError
from shared.wire.replication import TokenHash

_ALL = select(tokens).order_by(tokens.c.name)
_EXPIRING = _ALL.where(tokens.c.expires_at.between(func.now(), func.now() + bindparam("within", type_=Interval))).limit(
    20
)


async def listed(db: Database) -> list[TokenHash]:
    return [TokenHash(**row) for row in as_dicts(await db.fetch(_ALL))]


async def expiring(db: Database, within: timedelta) -> Sequence[AnyRow]:
    """The first few that still work, but not for this long."""
    return await db.fetch(_EXPIRING, within=within)


async def put_admin(db: Database, token_hash: str) -> None:
    statement = insert(tokens).values(name=ADMIN, scope=Scope.ADMIN, token_hash=token_hash)
    await db.execute(statement.on_conflict_do_update(index_elements=["name"], set_={"token_hash": token_hash}))


async def add(connection: Connection, request: TokenRequest, token_hash: str) -> AnyRow:
    statement = insert(tokens).values(token_hash=token_hash, **request.model_dump()).on_conflict_do_nothing()
    if not (added := (await connection.execute(statement.returning(tokens))).first()):
        raise GeoblobError("token_exists", f"There is already a token {request.name}; rotate or remove it.")
    return added


async def rotate(connection: Connection, name: str, token_hash: str, overlap: float) -> AnyRow:
    return await _change(connection, name, update(tokens).values(rotation(tokens, token_hash, overlap)))


async def remove(connection: Connection, name: str) -> None:
    await _change(connection, name, delete(tokens))


def rotation(table: Table, token_hash: str, overlap: float) -> dict[str, Any]:
    until = func.now() + timedelta(seconds=overlap)
    return {"token_hash": token_hash, "previous_hash": table.c.token_hash, "previous_until": until}


async def _change(connection: Connection, name: str, statement: Update | Delete) -> AnyRow:
    if name == ADMIN:
        raise GeoblobError(
            "invalid_request", "The admin token is a setting: restart the site with a new --admin-token."
        )
    if not (changed := (await connection.execute(statement.where(tokens.c.name == name).returning(tokens))).first()):
        raise GeoblobError("not_found", f"There is no token {name[:80]!r}.")
    return changed
