"""Waking loops in a site's other processes. A notice only saves time: whoever misses one finds out by polling."""

import asyncio
import secrets
from collections.abc import Mapping
from contextlib import suppress
from functools import cache

from sqlalchemy import ColumnElement, Text, bindparam, func

from shared.db.engine import DRIVER_ERRORS, Database
from shared.tasks import Wakeup, wait_for
from shared.wire.errors import GeoblobError

_RENEW_AFTER = 600  # a connection that only listens would never notice that the network has dropped it


@cache
def _this_process() -> str:
    return secrets.token_hex(8)


def notice(channel: str) -> ColumnElement[None]:
    """Sent when the transaction commits."""
    return func.pg_notify(channel, bindparam("sender", callable_=_this_process, type_=Text))


async def relay(db: Database, wakeups: Mapping[str, Wakeup]) -> None:
    """Pass on to each channel's wakeup the notices of other processes. The other loops report an outage."""
    while True:
        with suppress(GeoblobError, OSError, *DRIVER_ERRORS):
            await _listen(db, wakeups)
        await asyncio.sleep(1)


async def _listen(db: Database, wakeups: Mapping[str, Wakeup]) -> None:
    def heard(_connection: object, _pid: int, channel: str, sender: object) -> None:
        if sender != _this_process():
            wakeups[channel].wake()

    connection, lost = await db.connect(), asyncio.Event()
    try:
        connection.add_termination_listener(lambda _: lost.set())
        for channel, wakeup in wakeups.items():
            await connection.add_listener(channel, heard)
            wakeup.wake()  # for what happened while nobody listened
        await wait_for(lost, _RENEW_AFTER)
    finally:
        connection.terminate()
