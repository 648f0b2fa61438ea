"""Running the two Alembic histories against a site's database.

They have the same revision numbers and move in step: up with the catalog first, and down with it last.
"""

import asyncio
from functools import cache

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection as SyncConnection
from sqlalchemy import exc, func, select

from shared.db.engine import Database
from shared.db.locks import Lock
from shared.wire.errors import GeoblobError

BASE = "base"
_HISTORIES = ("primary", "geo")


@cache
def revisions() -> list[str]:
    """Oldest first."""
    return [script.revision for script in ScriptDirectory.from_config(_config(_HISTORIES[0])).walk_revisions()][::-1]


async def current(db: Database) -> str:
    """The lowest revision of the histories that the database has. 0.1.0 runs only the one of the site's role."""
    return min((each for each in await _reached_in(db) if each != BASE), default=BASE)


async def require_head(db: Database) -> None:
    if set(await _reached_in(db)) != {revisions()[-1]}:
        raise GeoblobError(
            "schema_too_old",
            f"The database is at revision {await current(db)}, but this geoblob needs {revisions()[-1]}. "
            "Run `geoblob migrate`, or leave out --no-migrate.",
        )


async def migrate(db: Database, target: str = "head") -> None:
    if target not in (known := [BASE, *revisions(), "head"]):
        raise GeoblobError("invalid_setting", f"There is no revision {target!r}; choose from {', '.join(known)}.")
    lock = (Lock.MIGRATION.value, 0)
    async with db.autocommit() as guard, db.engine.connect() as connection:
        await connection.execution_options(isolation_level="READ COMMITTED")
        # Polling, because a session that waits for the lock would block the holder's concurrent index builds.
        while not await guard.scalar(select(func.pg_try_advisory_lock(*lock))):
            await asyncio.sleep(0.1)
        try:
            await connection.run_sync(_move_to, revisions()[-1] if target == "head" else target)
        except (exc.DBAPIError, exc.PendingRollbackError) as error:
            if isinstance(error.__context__, asyncio.CancelledError):  # Alembic's clean-up fails, and hides it
                raise error.__context__ from None
            reason = str(getattr(error, "orig", "the connection was lost")).partition("\n")[0].rpartition(">: ")[2]
            raise GeoblobError("migration_failed", f"Cannot migrate {db.address}: {reason}.") from error
        finally:
            await guard.execute(select(func.pg_advisory_unlock(*lock)))


def _move_to(connection: SyncConnection, target: str) -> None:
    order = [BASE, *revisions()]
    goal, reached = order.index(target), dict(zip(_HISTORIES, map(order.index, _reached(connection)), strict=True))
    if goal and not any(reached.values()):
        _require_utf8(connection)
    connection.commit()  # Alembic must own the transactions, to step outside them for concurrent builds
    for step in reversed(range(goal, len(order))):
        for history in reversed(_HISTORIES):
            if reached[history] > step:
                command.downgrade(_config(history, connection), order[step])
    for step in range(goal + 1):
        for history in _HISTORIES:
            if reached[history] < step:
                command.upgrade(_config(history, connection), order[step])


def _require_utf8(connection: SyncConnection) -> None:
    """Refuse a database that cannot hold every key. Only a new site is checked, since 0.1.0 took any."""
    if (encoding := connection.scalar(select(func.current_setting("server_encoding")))) != "UTF8":
        raise GeoblobError(
            "invalid_setting",
            f"The database has the encoding {encoding}, but a site needs UTF8. "
            "Make one with `createdb --encoding UTF8 --template template0`.",
        )


async def _reached_in(db: Database) -> list[str]:
    async with db.autocommit() as connection:
        return await connection.run_sync(_reached)


def _reached(connection: SyncConnection) -> list[str]:
    """The revision of each history."""
    contexts = (MigrationContext.configure(connection, opts=_options(history)) for history in _HISTORIES)
    found = [context.get_current_revision() or BASE for context in contexts]
    for unknown in set(found) - {BASE, *revisions()}:
        detail = f"The database is at revision {unknown}, which is newer than this geoblob knows. Upgrade geoblob."
        raise GeoblobError("schema_too_new", detail)
    return found


def _options(history: str) -> dict[str, str]:
    return {"version_table": f"alembic_version_{history}"}


def _config(history: str, connection: SyncConnection | None = None) -> Config:
    config = Config(attributes={"connection": connection, **_options(history)})
    config.set_main_option("script_location", f"migrations_{history}:.")
    return config
