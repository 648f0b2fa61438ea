"""Ending the sessions of a frozen process that PostgreSQL's own timeout misses.

A session counts as idle only between statements. The driver prepares a statement in one round trip and runs it in the
next, and a process that freezes between the two would keep its locks for good.
"""

import asyncio
from contextlib import suppress
from typing import NoReturn

from shared.db.engine import DRIVER_ERRORS, Database
from shared.wire.errors import GeoblobError

_END_STALLED = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user AND application_name = 'geoblob'
        AND state = 'active' AND wait_event = 'ClientRead' AND query NOT LIKE 'COPY %'
        AND query_start < now() - make_interval(secs => $1)
"""


async def end_frozen_sessions(db: Database, seconds: float) -> NoReturn:
    """Keep ending those that have stalled for so long. It avoids the pool, which may be all waiting for their locks."""
    while True:
        await asyncio.sleep(seconds)
        with suppress(GeoblobError, OSError, *DRIVER_ERRORS):  # other work reports an outage
            connection = await db.connect()
            try:
                await connection.execute(_END_STALLED, seconds)
            finally:
                connection.terminate()
