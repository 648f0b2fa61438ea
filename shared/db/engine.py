"""Connections to PostgreSQL, and the one place that tells an outage from a bug.

Building a statement costs several times as much as running it, so those on a busy path are built once.
"""

import asyncio
import math
import socket
import sys
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import asyncpg
from sqlalchemy import ExceptionContext, Executable, Row, event, exc, func, select
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from shared.db.url import parse_url
from shared.settings import Settings
from shared.tasks import cancel_all
from shared.wire.errors import GeoblobError

Connection = AsyncConnection
Result = TypeVar("Result")
AnyRow = Row[*tuple[Any, ...]]

# SQLSTATE classes and codes that trying again can cure: connection, rollback, resources, operator, system, idle.
_PASSING = ("08", "40", "53", "57", "58", "25P03")
_NO_SUCH_TABLE = "42P01"
_READ_ONLY = "25006"
# Each statement handles a batch, by walking one index. Statistics lag behind a queue, and would have the planner
# read or sort the whole table for each batch instead.
_WHOLE_TABLE_PLANS = [f"enable_{plan}" for plan in ("seqscan", "sort", "incremental_sort", "hashjoin", "mergejoin")]
_HELPERS = "max_parallel_workers_per_gather"
DRIVER_ERRORS = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)


class Database:
    def __init__(self, settings: Settings) -> None:
        assert settings.database_url, "the host starts the embedded database first"
        self._dsn, self.address = parse_url(settings.database_url.get_secret_value())
        self._password = settings.database_password.get_secret_value() if settings.database_password else None
        self._silence_timeout = settings.silence_timeout
        self._closed = False
        session = {
            "application_name": "geoblob",
            "TimeZone": "UTC",
            "default_transaction_isolation": "read committed",
            "synchronous_commit": "on",
            # A frozen process must not keep its row locks for longer than its leases.
            "idle_in_transaction_session_timeout": int(settings.frozen_after * 1000),
            # A plan cached while a queue was empty is ruinous once it is full.
            "plan_cache_mode": "force_custom_plan",
            "jit": "off",
            _HELPERS: 0,  # starting them for each batch of a large table costs more than the batch
            **dict.fromkeys(_WHOLE_TABLE_PLANS, "off"),
        }
        # Statements, because a pooler refuses these as parameters of the login.
        self._set_up = "; ".join(f"SET {name} = '{value}'" for name, value in session.items())
        # Transactions are begun by hand below: switching the driver's mode for each use costs more than most queries.
        self.engine = create_async_engine(
            "postgresql+asyncpg://",
            async_creator=self.connect,
            isolation_level="AUTOCOMMIT",
            skip_autocommit_rollback=True,
            pool_size=16,
            max_overflow=0,
            pool_use_lifo=True,
            hide_parameters=True,
        )
        event.listen(self.engine.sync_engine, "checkout", _refuse_closed)
        event.listen(self.engine.sync_engine, "handle_error", _drop_pool_if_read_only)
        event.listen(self.engine.sync_engine, "close", self._hang_up_if_closed)

    async def connect(self) -> "asyncpg.Connection[asyncpg.Record]":
        """A connection outside the pool."""
        if self._closed:
            raise self._outage("the site is stopping")
        try:
            connection = await self._log_in()
            try:
                _give_up_on_silence(socket_of(connection), self._silence_timeout)
                await connection.execute(self._set_up)
            except BaseException:
                connection.terminate()
                raise
        except (OSError, ValueError, OverflowError, IndexError, *DRIVER_ERRORS) as error:
            raise self._outage(error) from None
        return connection

    async def _log_in(self) -> "asyncpg.Connection[asyncpg.Record]":
        """Log in to the host that takes writes. If none does, a standby still serves reads, the status and backups."""
        log_in = partial(asyncpg.connect, self._dsn, password=self._password, timeout=10)
        try:
            return await log_in(target_session_attrs="read-write")
        except asyncpg.TargetServerAttributeNotMatched:
            return await log_in()

    def transaction(self) -> AbstractAsyncContextManager[Connection]:
        return self._begun_with("BEGIN")

    def snapshot(self) -> AbstractAsyncContextManager[Connection]:
        """A transaction for several reads that must agree with each other."""
        return self._begun_with("BEGIN ISOLATION LEVEL REPEATABLE READ")

    @asynccontextmanager
    async def autocommit(self) -> AsyncIterator[Connection]:
        try:
            connection = await self.engine.connect()
            try:
                yield connection
            finally:
                await connection.close()
        except exc.DBAPIError as error:
            if (state := getattr(error.orig, "sqlstate", None) or "") == _NO_SUCH_TABLE:
                raise self._outage("a table is gone. If the site was migrated, restart this process") from error
            if state == _READ_ONLY:
                raise self._outage("it is read-only, as a standby is. Promote it, or correct the address") from error
            if error.connection_invalidated or state.startswith(_PASSING):
                raise self._outage(error.orig) from error
            raise
        except (exc.TimeoutError, ConnectionError, asyncpg.InternalClientError) as error:
            raise self._outage(error) from error

    async def fetch(self, statement: Executable, **parameters: Any) -> Sequence[AnyRow]:
        async with self.autocommit() as connection:
            return (await connection.execute(statement, parameters)).all()

    async def search(self, statement: Executable) -> Sequence[AnyRow]:
        """Like `fetch`, for a read that no index serves in order. The planner chooses how to go through the table."""
        async with self.transaction() as connection:
            await allow_whole_table_plans(connection)
            return (await connection.execute(statement)).all()

    async def execute(self, statement: Executable, **parameters: Any) -> int:
        """Run one statement as its own transaction, and return how many rows it changed."""
        async with self.autocommit() as connection:
            return (await connection.execute(statement, parameters)).rowcount

    async def during(self, transaction: Connection, work: Coroutine[Any, Any, Result]) -> Result:
        """Wait for something slow inside a transaction, showing PostgreSQL that this process is not frozen."""
        task = asyncio.create_task(work)
        try:
            while not (await asyncio.wait([task], timeout=1))[0]:
                await transaction.exec_driver_sql("SELECT 1")
            return task.result()
        finally:
            await cancel_all([task])

    async def aclose(self) -> None:
        self._closed = True
        await self.engine.dispose()

    @asynccontextmanager
    async def _begun_with(self, begin: str) -> AsyncIterator[Connection]:
        async with self.autocommit() as connection:
            driver = (await connection.get_raw_connection()).driver_connection
            assert driver
            ended = False
            try:
                await connection.exec_driver_sql(begin)
                yield connection
                await connection.exec_driver_sql("COMMIT")
                ended = True
            except Exception:
                with suppress(OSError, *DRIVER_ERRORS):
                    await driver.execute("ROLLBACK")
                    ended = True
                raise
            finally:
                if not ended:  # the pool must never lend out an open transaction
                    driver.terminate()

    def _hang_up_if_closed(self, connection: Any, *_: object) -> None:
        """Drop a connection without waiting for the server's answer, which a frozen server never gives."""
        if self._closed:
            connection.driver_connection.terminate()

    def _outage(self, cause: object) -> GeoblobError:
        if isinstance(cause, OSError) and cause.strerror:
            cause = cause.strerror
        reason = str(cause).partition("\n")[0].rstrip(".") or "no answer"
        return GeoblobError("database_unavailable", f"Cannot use the database at {self.address}: {reason}.")


async def allow_whole_table_plans(transaction: Connection) -> None:
    allowed = dict.fromkeys(_WHOLE_TABLE_PLANS, "on") | {_HELPERS: "2"}
    await transaction.execute(select(*(func.set_config(name, value, True) for name, value in allowed.items())))


def as_dicts(rows: Sequence[AnyRow]) -> list[dict[str, Any]]:
    names = rows[0]._fields if rows else ()
    return [dict(zip(names, row, strict=True)) for row in rows]


def socket_of(connection: Any) -> socket.socket:
    """A connection's socket. asyncpg has no public way to it."""
    found: socket.socket = connection._transport.get_extra_info("socket")
    return found


def _give_up_on_silence(ours: socket.socket, seconds: float) -> None:
    """Have the system close a connection whose server has vanished. One that is merely slow answers its probes."""
    if sys.platform == "linux" and ours.family != socket.AF_UNIX:
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL):
            ours.setsockopt(socket.IPPROTO_TCP, option, math.ceil(min(seconds, 3600) / 3))
        ours.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, math.ceil(min(seconds, 3600) * 1000))


def _drop_pool_if_read_only(context: ExceptionContext) -> None:
    """Reconnect after a standby has refused a write, since the address may lead to the writable server again."""
    if getattr(context.original_exception, "sqlstate", None) == _READ_ONLY:
        context.is_disconnect = True


def _refuse_closed(connection: Any, *_: object) -> None:
    """Drop connections that a restart of PostgreSQL has closed, without the round trip of a ping."""
    if connection.driver_connection.is_closed():
        raise exc.DisconnectionError
