"""Running an Alembic history against a site's database."""

import asyncio

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection as SyncConnection
from sqlalchemy import MetaData, exc, func, select, text

from shared.db.engine import Connection, Database
from shared.db.locks import Lock
from shared.wire.errors import GeoblobError

_TRIGGER_FUNCTIONS = text("""
    SELECT DISTINCT tgfoid::regproc::text FROM pg_trigger
    WHERE tgname LIKE 'count\\_%' AND tgrelid IN (SELECT to_regclass(unnest(CAST(:tables AS text[]))))
""")


class History:
    def __init__(self, package: str, version_table: str) -> None:
        self._options = {"version_table": version_table}
        self._config = Config()
        self._config.set_main_option("script_location", f"{package}:.")

    @property
    def revisions(self) -> list[str]:
        """Oldest first."""
        return [script.revision for script in ScriptDirectory.from_config(self._config).walk_revisions()][::-1]

    async def current(self, db: Database) -> str | None:
        async with db.autocommit() as connection:
            return await connection.run_sync(self._current)

    async def require_head(self, db: Database) -> None:
        if (current := await self.current(db)) != self.revisions[-1]:
            raise GeoblobError(
                "schema_too_old",
                f"The database is at revision {current or 'base'}, but this geoblob needs {self.revisions[-1]}. "
                "Run `geoblob migrate`, or leave out --no-migrate.",
            )

    def resolve(self, target: str) -> str:
        """Turn `head` into its revision, and refuse one that does not exist."""
        if target not in (known := ["base", *self.revisions, "head"]):
            raise GeoblobError("invalid_setting", f"There is no revision {target!r}; choose from {', '.join(known)}.")
        return self.revisions[-1] if target == "head" else target

    async def migrate(self, db: Database, target: str = "head") -> None:
        target = self.resolve(target)
        lock = (Lock.MIGRATION.value, 0)
        async with db.autocommit() as guard, db.engine.connect() as connection:
            await connection.execution_options(isolation_level="READ COMMITTED")
            # Polling, because a session that waits for the lock would block the holder's concurrent index builds.
            while not await guard.scalar(select(func.pg_try_advisory_lock(*lock))):
                await asyncio.sleep(0.1)
            try:
                await connection.run_sync(self._run, target)
            except (exc.DBAPIError, exc.PendingRollbackError) as error:
                if isinstance(error.__context__, asyncio.CancelledError):  # Alembic's clean-up fails, and hides it
                    raise error.__context__ from None
                reason = str(getattr(error, "orig", "the connection was lost")).partition("\n")[0].rpartition(">: ")[2]
                raise GeoblobError("migration_failed", f"Cannot migrate {db.address}: {reason}.") from error
            finally:
                await guard.execute(select(func.pg_advisory_unlock(*lock)))

    async def drop(self, connection: Connection, tables: MetaData) -> None:
        """Remove all that the revisions have built, within the caller's transaction, as their downgrades cannot."""
        names = [*tables.tables, self._options["version_table"]]
        functions = list(await connection.scalars(_TRIGGER_FUNCTIONS, {"tables": names}))
        await connection.exec_driver_sql(f"DROP TABLE IF EXISTS {', '.join(names)} CASCADE")
        for function in functions:
            await connection.exec_driver_sql(f"DROP FUNCTION {function}")

    def _current(self, connection: SyncConnection) -> str | None:
        current = MigrationContext.configure(connection, opts=self._options).get_current_revision()
        if current and current not in self.revisions:
            raise GeoblobError(
                "schema_too_new",
                f"The database is at revision {current}, which is newer than this geoblob knows. Upgrade geoblob.",
            )
        return current

    def _run(self, connection: SyncConnection, target: str) -> None:
        order = ["base", *self.revisions]
        backwards = order.index(target) < order.index(self._current(connection) or "base")
        connection.commit()  # Alembic must own the transactions, to step outside them for concurrent builds
        self._config.attributes.update(self._options, connection=connection)
        (command.downgrade if backwards else command.upgrade)(self._config, target)
