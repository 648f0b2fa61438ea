"""Counting downloaded bytes, and holding the whole site to its bandwidth limit."""

import asyncio
import time
from contextlib import suppress
from datetime import timedelta

from sqlalchemy import BigInteger, Interval, bindparam, func, update

from secondary_service.site import Secondary
from shared.db.columns import UNSYNCED
from shared.db.tables import traffic
from shared.tasks import wait_for
from shared.wire.errors import GeoblobError

_SLICE = 0.1  # seconds' worth of bytes that are paid for at once, and that an idle site may save up

# All processes queue their bytes on one clock in the database.
_paid_from = func.greatest(traffic.c.busy_until, func.now() - timedelta(seconds=_SLICE))
_PAY = (
    update(traffic)
    .where(UNSYNCED)  # every lane would wait for each other's sync
    .values(
        downloaded_bytes=traffic.c.downloaded_bytes + bindparam("size", type_=BigInteger),
        busy_until=_paid_from + bindparam("price", type_=Interval),
    )
    .returning(traffic.c.busy_until - func.now())
)


class Meter:
    def __init__(self, site: Secondary) -> None:
        self._site = site
        self._unpaid = self._uncounted = 0
        self._paid_at = 0.0
        self._turn = asyncio.Lock()

    def count(self, size: int) -> None:
        """Count the bytes of a blob."""
        self._uncounted += size

    async def pace(self, size: int) -> None:
        """Count bytes as they cross the link, where they may be compressed, and return when the download may go on."""
        self._unpaid += size
        limit = self._site.controls.bandwidth_limit
        if time.monotonic() - self._paid_at < 1 and not (limit and self._unpaid >= limit * _SLICE):
            return
        async with self._turn:
            changed = self._site.controls_changed.listen()
            pause = self._price(size)
            with suppress(GeoblobError):  # a short outage of the database need not cost a long transfer
                pause = await self.pay()
            if pause > 0 and self._site.controls.bandwidth_limit:
                await wait_for(changed, pause)

    async def pay(self) -> float:
        """Record what has been counted, and return the seconds until the site is within its limit again."""
        size, crossed = self._uncounted, self._unpaid
        self._uncounted, self._unpaid, self._paid_at = 0, 0, time.monotonic()
        if not (size or crossed):
            return 0
        try:
            [(wait,)] = await self._site.db.fetch(_PAY, size=size, price=timedelta(seconds=self._price(crossed)))
        except GeoblobError:
            self._uncounted += size
            self._unpaid += crossed
            raise
        self._site.progress.wake()
        seconds: float = wait.total_seconds()
        return seconds

    def _price(self, size: int) -> float:
        limit = self._site.controls.bandwidth_limit
        return size / limit if limit else 0
