"""Choosing one of a site's processes for the work that must not be done twice."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from shared.db.engine import DRIVER_ERRORS
from shared.db.locks import Lock
from shared.site import Site
from shared.tasks import race
from shared.upkeep.lifespan import Loop
from shared.wire.errors import GeoblobError


async def while_leading(site: Site, loops: Callable[[], Sequence[Loop]]) -> None:
    """Run the loops whenever this process holds the lock. The other loops report an outage."""
    while True:
        with suppress(GeoblobError, OSError, *DRIVER_ERRORS):
            await _lead(site, loops)
        await asyncio.sleep(1)


async def _lead(site: Site, loops: Callable[[], Sequence[Loop]]) -> None:
    """The lock belongs to a connection of its own, which PostgreSQL drops if the process dies or freezes."""
    lease, connection = site.settings.frozen_after, await site.db.connect()

    async def stay_alive() -> None:
        while True:
            await asyncio.sleep(lease / 4)
            await connection.execute("SELECT 1")

    try:
        await connection.execute(f"SET idle_session_timeout = {int(lease * 1000)}")
        while not await connection.fetchval("SELECT pg_try_advisory_lock($1, 0)", Lock.LEADER):
            await asyncio.sleep(min(site.settings.idle_pause, 1))
        await race(stay_alive(), *loops())
    finally:
        connection.terminate()
