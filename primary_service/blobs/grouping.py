"""Small uploads that arrive together share a batch."""

import asyncio
from typing import NamedTuple

from primary_service.blobs.batch import write_batch
from primary_service.blobs.upload import Upload, Written
from primary_service.site import Primary
from shared.wire.errors import GeoblobError

_MOST_IN_A_GROUP = 500


class _Waiting(NamedTuple):
    upload: Upload
    content: bytes
    answer: asyncio.Future[Written | GeoblobError]


class Grouper:
    """Commits in groups. A group is whatever arrived during the last commit, so nobody waits for one to fill."""

    def __init__(self, site: Primary) -> None:
        self._site = site
        self._queues: dict[tuple[str, str], list[_Waiting]] = {}
        self._committers: set[asyncio.Task[None]] = set()

    async def put(self, type: str, upload: Upload, content: bytes, by: str) -> Written | GeoblobError:
        if (type, by) not in self._queues:
            self._queues[type, by] = []
            self._committers.add(committer := asyncio.create_task(self._drain(type, by)))
            committer.add_done_callback(self._committers.discard)
        self._queues[type, by].append(waiting := _Waiting(upload, content, asyncio.Future()))
        return await waiting.answer

    async def _drain(self, type: str, by: str) -> None:
        queue = self._queues[type, by]
        try:
            while queue:
                await self._commit(type, by, _take_group(queue))
        finally:
            del self._queues[type, by]

    async def _commit(self, type: str, by: str, group: list[_Waiting]) -> None:
        try:
            async with write_batch(self._site) as batch:
                for waiting in group:
                    await batch.put(waiting.upload, waiting.content)
                results = await batch.commit(type, by)
        except Exception as error:
            for waiting in _still_waiting(group):
                waiting.answer.set_exception(error)
        else:
            for waiting in _still_waiting(group):
                waiting.answer.set_result(results[waiting.upload.key])


def _still_waiting(group: list[_Waiting]) -> list[_Waiting]:
    return [waiting for waiting in group if not waiting.answer.cancelled()]


def _take_group(queue: list[_Waiting]) -> list[_Waiting]:
    """Take the next group out of the queue. A second write to a key stays for a later one."""
    group: dict[str, _Waiting] = {}
    later = []
    for waiting in queue:
        if waiting.upload.key in group or len(group) == _MOST_IN_A_GROUP:
            later.append(waiting)
        else:
            group[waiting.upload.key] = waiting
    queue[:] = later
    return list(group.values())
