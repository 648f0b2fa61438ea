"""The one transaction in which a site's tables of one role become those of the other. It moves no bytes.

It ends by dropping the old role's tables, so a process that has not noticed yet can neither write nor read stale rows.
"""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

from sqlalchemy import ColumnElement, FromClause, Insert, Table, case, exc, func, insert, literal, select, text

from shared.db.engine import AnyRow, Connection, allow_whole_table_plans
from shared.db.requests import Redo
from shared.site import REASSIGNED, Site
from shared.wire.blobs import VerificationState
from shared.wire.errors import GeoblobError
from shared.wire.replication import Term

_PATIENCE = 30
_LOCK_TROUBLE = ("55P03", "40P01")
_INDEXES_AND_KEYS = text("""
    SELECT 'DROP INDEX ' || indexrelid::regclass, pg_get_indexdef(indexrelid)
    FROM pg_index WHERE indrelid = to_regclass(:table) AND NOT indisprimary
    UNION ALL
    SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
        format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname, pg_get_constraintdef(oid))
    FROM pg_constraint WHERE conrelid = to_regclass(:table) AND contype = 'f'
""")


@asynccontextmanager
async def switching(site: Site, to: type[Site]) -> AsyncIterator[tuple[Connection, AnyRow]]:
    """The new role's tables must exist. Yields them empty, and the old identity; the caller fills in the rest."""
    old, new = site.schema, to.schema
    async with site.db.transaction() as connection:
        await connection.exec_driver_sql("SET LOCAL statement_timeout = 0")
        await allow_whole_table_plans(connection)
        await _lock(connection, [*old.tables.tables, *new.tables.tables], _PATIENCE)
        identity = (await connection.execute(select(old.identity))).one()
        if identity.reassignments != site.identity.reassignments:
            raise GeoblobError("failover_in_progress", "Another request has just changed this site's role. Look again.")
        await connection.exec_driver_sql(f"TRUNCATE {', '.join(new.tables.tables)}")
        await connection.execute(copy(old.types, new.types))
        await connection.execute(copy(old.purges, new.purges))
        redos = old.requests.c.action.in_([Redo.REVERIFY, Redo.DISTRUST]) & old.requests.c.finished_at.is_(None)
        await connection.execute(copy(old.requests, new.requests, redos))
        async with _in_bulk(connection, {new.blobs, new.states}):
            yield connection, identity
        await connection.exec_driver_sql(f"ANALYZE {new.blobs.name}, {new.states.name}")
        await site.history.drop(connection, old.tables)
        await announce(connection)


async def require_possible(site: Site) -> None:
    """Before writes are refused, find out whether something like a backup would keep the switch waiting."""
    async with site.db.transaction() as connection:
        await _lock(connection, site.schema.tables.tables, patience=5)


async def announce(connection: Connection) -> None:
    """Have every process of the site take it up anew, once the transaction commits."""
    await connection.execute(select(func.pg_notify(REASSIGNED, "")))


def copy(source: FromClause, target: Table, *only: ColumnElement[bool], **instead: Any) -> Insert:
    """Fill the columns that the two have in common, and those that `instead` gives. None leaves a column's default."""
    common = {
        column.name: column for column in source.c if column.name in target.c and not target.c[column.name].identity
    }
    values = {name: value for name, value in (common | instead).items() if value is not None}
    return insert(target).from_select(list(values), select(*values.values()).select_from(source).where(*only))


def verdicts_of(source: FromClause) -> dict[str, Any]:
    """For `copy`: a success stands, and every other row waits for the new role's verifier, with no lease."""
    succeeded = source.c.verification_state == VerificationState.SUCCEEDED
    state = case(
        (succeeded, source.c.verification_state),
        else_=literal(VerificationState.PENDING, source.c.verification_state.type),
    )
    return {"verification_state": state, "verification_lease_token": None, "verification_lease_expires_at": None}


def identity_after(identity: AnyRow, table: Table, term: Term, **more: Any) -> Insert:
    kept = {name: value for name, value in identity._mapping.items() if name in table.c}
    return insert(table).values(kept | term.model_dump() | {"reassignments": identity.reassignments + 1} | more)


async def _lock(connection: Connection, tables: Iterable[str], patience: float) -> None:
    """All at once or none: holding some while waiting would deadlock with the site's own work."""
    statement, deadline = f"LOCK TABLE {', '.join(tables)}", time.monotonic() + patience
    for attempt in itertools.count(1):
        if time.monotonic() > deadline:
            detail = "A long transaction, such as a backup, is using this site's tables. End it, and try again."
            raise GeoblobError("not_ready", detail, obstacles=[{"code": "busy", "message": detail}])
        await connection.exec_driver_sql("SAVEPOINT locking")
        await connection.exec_driver_sql(f"SET LOCAL lock_timeout = {min(100 * attempt, 800)}")
        try:
            await connection.exec_driver_sql(statement)
            break
        except exc.DBAPIError as error:
            if getattr(error.orig, "sqlstate", None) not in _LOCK_TROUBLE:
                raise
        await connection.exec_driver_sql("ROLLBACK TO locking")
        await asyncio.sleep(0.01)
    await connection.exec_driver_sql("SET LOCAL lock_timeout = 0")


@asynccontextmanager
async def _in_bulk(connection: Connection, tables: Iterable[Table]) -> AsyncIterator[None]:
    """Writes are refused meanwhile, and building an index afterwards is several times faster than filling it."""
    parts = [part for table in tables for part in await connection.execute(_INDEXES_AND_KEYS, {"table": table.name})]
    for drop, _ in parts:
        await connection.exec_driver_sql(drop)
    yield
    for _, create in parts:
        await connection.exec_driver_sql(create)
