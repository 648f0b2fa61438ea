"""Sending the primary good copies of the blobs that it reports damaged."""

import time
from typing import NamedTuple
from uuid import UUID

from secondary_service.replication.offers import Copy, body_with, good_ones, in_batches
from secondary_service.site import Secondary
from shared.db.blob_rows import READABLE

_LONGEST_PAUSE = 3600
_AFTER_AN_OUTAGE = 60  # an upload that fails as a whole says nothing about its blobs


class _Attempt(NamedTuple):
    at: float
    pause: float


class Repairer:
    def __init__(self, site: Secondary) -> None:
        self._site = site
        # A blob that keeps coming back is offered ever more rarely: the copy here or the primary's disk is at fault.
        self._attempts: dict[UUID, _Attempt] = {}

    async def step(self) -> bool:
        site = self._site
        if not await self._due():  # spares the heartbeat
            return False
        await site.beat()  # the list may be from before the last upload ended
        repaired = 0
        for batch in in_batches(await self._due()):
            longest = _AFTER_AN_OUTAGE
            try:
                if good := await good_ones(site, batch):
                    repaired += len(await site.upstream.repair(body_with(site, good)))
                longest = _LONGEST_PAUSE
            finally:
                for copy in batch:
                    pause = self._attempts[copy.id].pause * 2 if copy.id in self._attempts else 1
                    self._attempts[copy.id] = _Attempt(time.monotonic(), min(pause, longest))
        return bool(repaired)

    async def _due(self) -> list[Copy]:
        site, now = self._site, time.monotonic()
        damaged = set(site.damaged_on_primary)
        recent = {
            id: last for id, last in self._attempts.items() if id in damaged or now < last.at + 2 * last.pause + 10
        }
        self._attempts = recent
        ids = [id for id in damaged if id not in recent or now >= recent[id].at + recent[id].pause]
        return await site.catalog.by_ids(Copy, ids, READABLE) if ids and site.reachable else []
