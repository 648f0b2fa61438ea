"""Telling whether a process is the last of its site that runs. Each holds a share of one advisory lock."""

import asyncpg

from shared.db.engine import Database
from shared.db.locks import Lock


class Presence:
    """The share belongs to a connection of its own, so PostgreSQL drops it when the process dies."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._connection: asyncpg.Connection[asyncpg.Record] | None = None

    async def join(self) -> None:
        """Take a share, unless this process still has one."""
        if not self._connection or self._connection.is_closed():
            self._connection = await self._db.connect()
            await self._connection.execute("SELECT pg_advisory_lock_shared($1, 0)", Lock.RUNNING)

    async def leave(self) -> bool:
        """Give up the share, and return whether it was the last. If so, no other process can join before `close`."""
        if not self._connection:
            return False
        # Two steps, so that of two processes which stop at once, one finds the lock free.
        await self._connection.execute("SELECT pg_advisory_unlock_shared($1, 0)", Lock.RUNNING)
        return bool(await self._connection.fetchval("SELECT pg_try_advisory_lock($1, 0)", Lock.RUNNING))

    def close(self) -> None:
        if self._connection:
            self._connection.terminate()
