"""Delivering events to webhooks: in order, at least once, and each webhook by itself."""

import asyncio
import random
import secrets
import time
from contextlib import aclosing
from datetime import UTC, datetime

import structlog

from primary_service.db import webhooks
from primary_service.evidence.receiver import Receiver
from primary_service.site import Primary
from shared.evidence.events import Mark, Wanted, kinds_in, walk
from shared.tasks import Crew
from shared.wire.events import Event
from shared.wire.webhooks import Delivery, WebhookRecord
from shared.work.loops import repeat

_RECORD_EVERY = 1
"""Seconds of deliveries that a crash may cause to be repeated."""
_LONGEST_PAUSE = 600

log = structlog.get_logger()


async def deliver_events(site: Primary) -> None:
    """Keep one courier running for each webhook. Adding or removing one is itself an event."""

    async def look() -> None:
        hooks = await webhooks.listed(site.db)
        await couriers.keep({hook.secret: _Courier(site, hook).run for hook in hooks})

    async with aclosing(Crew()) as couriers:
        await repeat(look, site.problems, every=60, wakeup=site.events_grew)


async def send_test(site: Primary, hook: WebhookRecord, by: str) -> Delivery:
    event = Event(id=f"test-{secrets.token_hex(16)}", event="webhook.test", at=datetime.now(UTC), by=by, site=site.name)
    async with aclosing(Receiver(hook, site.settings)) as receiver:
        failure = await receiver.send(event)
    return Delivery(delivered=not failure, failure=failure)


class _Courier:
    def __init__(self, site: Primary, hook: WebhookRecord) -> None:
        self._site, self._hook = site, hook
        self._receiver = Receiver(hook, site.settings)
        self._failures = 0

    async def run(self) -> None:
        async with aclosing(self._receiver):
            await repeat(self._deliver, self._site.problems, every=60, wakeup=self._site.events_grew)

    async def _deliver(self) -> bool:
        """Send the events so far. At a failure it pauses, and returns True to be run again."""
        hook, failure = self._hook, None
        recorded, recorded_at = hook.cursor, time.monotonic()
        async with aclosing(walk(self._site.db, Mark.parse(hook.cursor), Wanted(kinds_in(hook.events)))) as steps:
            async for event, mark in steps:
                if event and (failure := await self._receiver.send(event)):
                    break
                self._failures = 0 if event else self._failures
                hook.cursor = str(mark)
                if time.monotonic() > recorded_at + _RECORD_EVERY:
                    await self._record(None if event else hook.last_failure)
                    recorded, recorded_at = hook.cursor, time.monotonic()
        if hook.cursor != recorded or failure != hook.last_failure:
            await self._record(failure)
        if failure:
            self._failures += 1
            await asyncio.sleep(min(2 ** min(self._failures - 1, 10), _LONGEST_PAUSE) * random.uniform(0.75, 1))
        return bool(failure)

    async def _record(self, failure: str | None) -> None:
        hook = self._hook
        await webhooks.record_progress(self._site.db, hook, failure)
        if failure and not hook.last_failure:
            log.warning("webhook failing", name=hook.name, reason=failure)
        hook.last_failure = failure
