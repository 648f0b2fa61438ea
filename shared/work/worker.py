"""Keeps every lane of a queue busy, and each batch's lease alive while it runs."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import partial

from shared.tasks import Wakeup, cancel_all, race
from shared.wire.errors import GeoblobError
from shared.work.loops import Problems, repeat
from shared.work.queue import Batch, Lane, Queue

_RETRIES_TOGETHER = 0.25  # retries that fall due within this many seconds share a batch


class Worker(ABC):
    def __init__(
        self, queue: Queue, lanes: Sequence[Lane], problems: Problems, *, work: Wakeup, progress: Wakeup
    ) -> None:
        self.queue = queue
        self._lanes = lanes
        self._problems = problems
        self._work = work
        self._progress = progress
        self._running: dict[Lane, asyncio.Task[None]] = {}
        self._alarm: asyncio.TimerHandle | None = None

    @abstractmethod
    async def process(self, batch: Batch) -> None:
        """Do the batch and finish its rows. Those left unfinished are released; an exception is the site's problem."""

    def can_work(self) -> bool:
        return True

    async def run(self, idle_pause: float, gap: float = 0, busy_gap: float = 0) -> None:
        step = partial(self._fill_lanes, idle_pause)
        try:
            await repeat(step, self._problems, every=idle_pause, wakeup=self._work, gap=gap, busy_gap=busy_gap)
        finally:
            await cancel_all(list(self._running.values()))

    async def _fill_lanes(self, idle_pause: float) -> bool:
        idle = [lane for lane in self._lanes if lane not in self._running]
        waits, expired = await self.queue.look(idle if self.can_work() else [], idle_pause)
        if later := [wait for wait in waits.values() if wait > 0]:
            self._set_alarm(min(later))
        with_work = [lane for lane, wait in waits.items() if wait <= 0]
        for lane in idle:
            if lane in with_work and (batch := await self.queue.claim(lane)):
                self._running[lane] = asyncio.create_task(self._run_lane(batch))
                if not batch.is_full and lane.only is None:  # then it took all that its twins would find
                    with_work = [other for other in with_work if other.large or other.source != lane.source]
        # A problem lasts until a batch of its kind succeeds, or there is no such work.
        for kind in {*map(self._kind, idle)} - {*map(self._kind, self._running)}:
            self._problems.clear(kind)
        if expired:
            await self.queue.expire()
        return expired

    def _kind(self, lane: Lane) -> Hashable:
        return self, lane.source, lane.large

    def _set_alarm(self, seconds: float) -> None:
        if self._alarm:
            self._alarm.cancel()
        self._alarm = asyncio.get_running_loop().call_later(seconds + _RETRIES_TOGETHER, self._work.wake)

    async def _run_lane(self, batch: Batch) -> None:
        """Run batches for as long as they are full: there is then probably more, so the lane waits for no look."""
        lane = batch.lane
        following: Batch | None = batch
        try:
            while following:
                await self._run_batch(following)
                self._problems.clear(self._kind(lane))
                self._progress.wake()
                following = await self.queue.claim(lane) if following.is_full and self.can_work() else None
        except Exception as error:
            await asyncio.sleep(self._problems.note(self._kind(lane), error))
        finally:
            del self._running[lane]
            self._work.wake()
            self._progress.wake()

    async def _run_batch(self, batch: Batch) -> None:
        try:
            await race(self.process(batch), self._hold_lease(batch))
        finally:
            await self.queue.release(batch)

    async def _hold_lease(self, batch: Batch) -> None:
        """Renew the lease. It ends, and so stops the batch, when the rows have been taken away."""
        while True:
            await asyncio.sleep(self.queue.lease.total_seconds() / 3)
            with suppress(GeoblobError):  # a short outage of the database need not cost a long transfer
                if batch.unfinished and not await self.queue.renew(batch):
                    return
