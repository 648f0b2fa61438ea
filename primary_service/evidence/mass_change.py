"""Noticing that an unusual share of a type was deleted or replaced.

Only the blobs that a type had before the run began count. So a key that is overwritten all day, or a client that
deletes its own temporary objects, never adds up to one.
"""

from datetime import datetime, timedelta

from sqlalchemy import func, select

from primary_service.blobs.expiry import EXPIRY
from primary_service.db.watch_notes import Burst
from shared.db.blob_rows import LIVE
from shared.db.columns import unindexed
from shared.db.engine import Database
from shared.db.tables import blobs
from shared.wire.events import Event, Kind

KINDS = {Kind.BLOB_DELETED, Kind.BLOB_REPLACED, Kind.BLOB_RESTORED}
WARN_FOR = timedelta(days=1)
_LEAST_COUNT = 20
_LEAST_SHARE = 1 / 5
_ENDING_PAUSE = timedelta(minutes=10)
_LONGEST_RUN = timedelta(hours=1)
_SHARE_THAT_GOES_ON = 1 / 20


class Bursts:
    def __init__(self, db: Database, bursts: list[Burst]) -> None:
        self._db, self.bursts = db, bursts

    async def take(self, event: Event) -> None:
        if event.by == EXPIRY or not event.type or not event.created_at:
            return
        of_its_type = [burst for burst in self.bursts if burst.type == event.type]
        for burst in of_its_type:
            await self._end_if_over(burst, event.at)
        running = next((burst for burst in of_its_type if not burst.has_ended), None)
        if event.event == Kind.BLOB_RESTORED:
            # It undoes a run that took this blob. What the undoing replaces is then no new mass change either.
            undone = [it for it in of_its_type if event.created_at < it.since <= (event.deleted_at or event.created_at)]
            for burst in of_its_type:
                if burst in undone or (undone and burst is running):
                    burst.gone = max(burst.gone - 1, 0)
            return
        if not running:
            self.bursts.append(running := Burst(type=event.type, since=event.at, last_at=event.at))
        if (event.live_since or event.created_at) < running.since:
            running.since, running.last_at = min(running.since, event.at), max(running.last_at, event.at)
            running.gone += 1

    async def judge(self, now: datetime) -> None:
        """Bring every verdict up to date. A warning ends after a day, or once most of the blobs are back."""
        for burst in self.bursts:
            await self._end_if_over(burst, now)
            was_mass_change = burst.is_mass_change
            await self._judge(burst)
            burst.has_ended |= was_mass_change and not burst.is_mass_change
        self.bursts = [
            it for it in self.bursts if not it.has_ended or (it.is_mass_change and now - it.last_at < WARN_FOR)
        ]

    async def _judge(self, burst: Burst) -> None:
        # It goes through a multiple of `gone` rows, so it is repeated only once that has changed by a twentieth.
        if abs(burst.gone - burst.judged_at) > burst.judged_at // 20:
            burst.is_mass_change, burst.judged_at = await self._is_over(burst, _LEAST_SHARE), burst.gone

    async def _end_if_over(self, burst: Burst, now: datetime) -> None:
        """A run ends at a pause, or after an hour that has added little. Routine deletes must not prolong it."""
        if burst.has_ended or now - burst.last_at >= _ENDING_PAUSE:
            burst.has_ended = True
        elif now - burst.since >= _LONGEST_RUN * (1 + burst.extensions):
            hours_worth, burst.gone_before = burst.gone - burst.gone_before, burst.gone
            burst.extensions += 1
            burst.has_ended = not await self._is_over(
                burst.model_copy(update={"gone": hours_worth}), _SHARE_THAT_GOES_ON
            )

    async def _is_over(self, burst: Burst, share: float) -> bool:
        """Whether at least this share of the blobs that the type had is gone."""
        if burst.gone < _LEAST_COUNT:
            return False
        most_left = round(burst.gone / share) - burst.gone
        left = select(blobs.c.key).where(blobs.c.type == burst.type, LIVE, unindexed(blobs.c.created_at < burst.since))
        first = left.order_by(blobs.c.key).limit(max(most_left, 0) + 1).subquery()
        [(count,)] = await self._db.fetch(select(func.count()).select_from(first))
        return bool(count <= most_left)
