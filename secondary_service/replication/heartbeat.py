"""Reporting to the primary: soon after anything changes, now and then when nothing does, and once more on stopping."""

import asyncio
import time
from contextlib import closing, suppress
from functools import partial

from secondary_service.db import identity
from secondary_service.db.presence import Presence
from secondary_service.site import Secondary
from shared.db.engine import DRIVER_ERRORS
from shared.db.failures import failure_groups
from shared.tasks import cancel_all, race
from shared.wire.certainty import STOPPED
from shared.wire.errors import GeoblobError
from shared.wire.status import SILENCE_LIMIT
from shared.work.loops import repeat

_GOODBYE_TIMEOUT = 2
_NAMED_FAILURES = 20
_NO_ANSWER = (GeoblobError, OSError, *DRIVER_ERRORS)


async def keep_beating(site: Secondary) -> None:
    every = min(site.settings.poll_interval, SILENCE_LIMIT.total_seconds() / 3)
    with closing(Presence(site.db)) as presence:
        heart = _Heart(site, presence)
        try:
            await race(
                repeat(heart.beat, site.problems, every=every, wakeup=site.progress, gap=0.15, busy_gap=1),
                repeat(partial(_note_failures, site), site.problems, every=60, wakeup=site.progress, gap=1),
            )
        finally:
            await heart.stop()


class _Heart:
    def __init__(self, site: Secondary, presence: Presence) -> None:
        self._site = site
        self._presence = presence
        self._last_beat: list[asyncio.Task[None]] = []

    async def beat(self) -> None:
        """Send one heartbeat. A stop lets it finish: one that was broken off could arrive after the goodbye."""
        with suppress(*_NO_ANSWER):  # the beat itself reports an outage
            await self._presence.join()
        self._last_beat = [asyncio.create_task(self._site.beat())]
        await asyncio.shield(*self._last_beat)

    async def stop(self) -> None:
        """Say goodbye, if that is quick. Without one, the primary notices the silence."""
        try:
            with suppress(*_NO_ANSWER):
                async with asyncio.timeout(_GOODBYE_TIMEOUT):
                    await self._say_goodbye()
        finally:
            await cancel_all(self._last_beat)

    async def _say_goodbye(self) -> None:
        site = self._site
        if (await identity.read(site.db)).reassignments != site.identity.reassignments:
            return  # it goes on under another primary; after a promotion the read itself fails
        await asyncio.gather(*self._last_beat, return_exceptions=True)
        if await self._presence.leave():
            goodbye = await site.heartbeat()
            goodbye.status.problems.insert(0, STOPPED)
            goodbye.status.in_sync, goodbye.status.download_rate = False, 0
            await site.upstream.heartbeat(goodbye)


async def _note_failures(site: Secondary) -> None:
    """Find the failing blobs that heartbeats name. That is slow within a large backlog, so it then happens rarely."""
    started = time.monotonic()
    found = await failure_groups(site.db, _NAMED_FAILURES)
    if found != site.failures:
        site.failures = found
        site.progress.wake()
    if found:
        await asyncio.sleep(20 * (time.monotonic() - started))
