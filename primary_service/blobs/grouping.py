"""Small uploads that arrive together share their syncs and one transaction."""

import asyncio
from typing import NamedTuple

from primary_service.blobs.ids import new_target
from primary_service.blobs.ingest import Description, Precondition, Upload, Written, commit
from primary_service.site import Primary
from shared.wire.errors import GeoblobError

GROUPED_UP_TO = 128 * 1024
"""Bodies up to this size wait in memory. A larger one is worth a transaction of its own."""
_MOST_IN_A_GROUP = 500


class _Waiting(NamedTuple):
    key: str
    content: bytes
    description: Description
    check: Precondition
    answer: asyncio.Future[Written]


class Grouper:
    """Nobody waits for a group to fill: a group is whatever arrived while the one before it was committing."""

    def __init__(self, site: Primary) -> None:
        self._site = site
        self._queues: dict[tuple[str, str], list[_Waiting]] = {}
        self._committers: set[asyncio.Task[None]] = set()

    async def put(
        self, type: str, key: str, content: bytes, description: Description, by: str, check: Precondition
    ) -> Written:
        if (type, by) not in self._queues:
            self._queues[type, by] = []
            self._committers.add(committer := asyncio.create_task(self._drain(type, by)))
            committer.add_done_callback(self._committers.discard)
        answer: asyncio.Future[Written] = asyncio.get_running_loop().create_future()
        self._queues[type, by].append(_Waiting(key, content, description, check, answer))
        return await answer

    async def _drain(self, type: str, by: str) -> None:
        queue = self._queues[type, by]
        try:
            while queue:
                group = _take_group(queue)
                results: list[Written | Exception]
                try:
                    results = [*await self._commit(type, by, group)]
                except Exception as error:
                    results = [error] * len(group)
                for waiting, result in zip(group, results, strict=True):
                    if waiting.answer.cancelled():
                        continue
                    if isinstance(result, Written):
                        waiting.answer.set_result(result)
                    else:
                        waiting.answer.set_exception(result)
        finally:
            del self._queues[type, by]

    async def _commit(self, type: str, by: str, group: list[_Waiting]) -> list[Written | GeoblobError]:
        async with self._site.store.drafts() as drafts:
            written = await drafts.write_many([(new_target(), waiting.content) for waiting in group])
            uploads = [Upload(w.key, draft, w.description, w.check) for w, draft in zip(group, written, strict=True)]
            return await commit(self._site, drafts, type, uploads, by)


def _take_group(queue: list[_Waiting]) -> list[_Waiting]:
    """A commit takes each key once, so a second write to a key waits for the next group."""
    group: dict[str, _Waiting] = {}
    later = []
    for waiting in queue:
        if waiting.key in group or len(group) == _MOST_IN_A_GROUP:
            later.append(waiting)
        else:
            group[waiting.key] = waiting
    queue[:] = later
    return list(group.values())
