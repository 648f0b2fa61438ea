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
    def __init__(self, db: Database, by_type: dict[str, Burst]) -> None:
        self._db, self._by_type = db, by_type

    async def take(self, event: Event) -> None:
        if event.by == EXPIRY or not event.type or not event.created_at:
            return
        if (burst := self._by_type.get(event.type)) and await self._has_ended(event.type, burst, event.at):
            del self._by_type[event.type]
            burst = None
        if event.event == Kind.BLOB_RESTORED:
            if burst and event.created_at < burst.since:
                burst.gone = max(burst.gone - 1, 0)
            return
        burst = burst or self._by_type.setdefault(event.type, Burst(since=event.at, last_at=event.at))
        if event.created_at < burst.since:
            burst.since, burst.last_at = min(burst.since, event.at), max(burst.last_at, event.at)
            burst.gone += 1

    async def judge(self, now: datetime) -> None:
        """Bring every verdict up to date. A warning ends once most of the blobs are back."""
        for type, burst in [*self._by_type.items()]:
            if await self._has_ended(type, burst, now):
                del self._by_type[type]
            else:
                await self._judge(type, burst)

    async def _judge(self, type: str, burst: Burst) -> None:
        # It goes through a multiple of `gone` rows, so it is repeated only once that has changed by a twentieth.
        if abs(burst.gone - burst.judged_at) > burst.judged_at // 20:
            burst.is_mass_change, burst.judged_at = await self._is_over(type, burst, _LEAST_SHARE), burst.gone

    async def _has_ended(self, type: str, burst: Burst, now: datetime) -> bool:
        if now - burst.last_at < _ENDING_PAUSE and now - burst.since < _LONGEST_RUN * (1 + burst.extensions):
            return False
        await self._judge(type, burst)
        if burst.is_mass_change:
            return now - burst.last_at > WARN_FOR
        if now - burst.last_at >= _ENDING_PAUSE:
            return True
        burst.extensions += 1  # one that is well under way at the hour's end must keep its start
        return not await self._is_over(type, burst, _SHARE_THAT_GOES_ON * burst.extensions)

    async def _is_over(self, type: str, burst: Burst, share: float) -> bool:
        """Whether at least this share of the blobs that the type had is gone."""
        if burst.gone < _LEAST_COUNT:
            return False
        most_left = round(burst.gone / share) - burst.gone
        left = select(blobs.c.key).where(blobs.c.type == type, LIVE, unindexed(blobs.c.created_at < burst.since))
        first = left.order_by(blobs.c.key).limit(max(most_left, 0) + 1).subquery()
        [(count,)] = await self._db.fetch(select(func.count()).select_from(first))
        return bool(count <= most_left)
