"""Fetching one batch into drafts."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import AsyncExitStack, aclosing
from uuid import UUID

from secondary_service.sync.meter import Meter
from secondary_service.upstream import Refused, TransferBroken, Upstream
from shared.store.drafts import Draft, Drafts, Target
from shared.store.small_files import SmallFiles
from shared.wire.failures import Cause
from shared.wire.frames import Answer
from shared.work.queue import Job

_PROGRESS = 2**16  # a download that breaks off after this many bytes simply goes on
_REFUSALS = {
    Answer.LOST: f"{Cause.LOST_ON_PRIMARY}: the primary has no good copy",
    Answer.UNKNOWN: f"{Cause.UNKNOWN_TO_PRIMARY}: the primary does not know this blob",
}


class Download:
    """What has arrived so far, which is still of use when the transfer breaks."""

    def __init__(self, upstream: Upstream, meter: Meter, drafts: Drafts, jobs: Iterable[Job]) -> None:
        self._upstream = upstream
        self._meter = meter
        self._drafts = drafts
        self.awaited = {job.id: job for job in jobs}
        self.good: dict[Job, Draft] = {}
        self.mismatched: list[UUID] = []
        self.failures: dict[UUID, str] = {}
        self.deleted: list[UUID] = []
        self.lost: list[Job] = []
        self.arrived = 0
        """How many of the batch's bytes are here, with those of a partial that is resumed."""

    async def fetch_together(self, group_bytes: int) -> None:
        files = SmallFiles(self._drafts, group_bytes, self._check)
        try:
            async with aclosing(self._upstream.batch(list(self.awaited), self._meter.pace)) as frames:
                async for id, answer, content in frames:
                    if not (job := self.awaited.pop(id, None)):
                        raise TransferBroken("it held a blob that was not asked for")
                    if answer != Answer.CONTENT:
                        self._refused(job, answer)
                        continue
                    self.arrived += len(content)
                    self._meter.count(len(content))
                    await files.add(job, _target(job), content)
            if self.awaited:
                raise TransferBroken("it ended early")
        except TransferBroken:
            # After progress the rest is simply asked for again: the primary's store may have begun to fail.
            if self.arrived < _PROGRESS or not self.awaited:
                await files.write()
                raise
        await files.write()

    async def fetch_alone(self) -> None:
        [job] = self.awaited.values()
        try:
            async with AsyncExitStack() as stack:

                def rest(start: int) -> AsyncGenerator[bytes]:
                    stack.push_async_callback((chunks := self._from(job, start)).aclose)
                    return chunks

                self._check(job, await self._drafts.resume(_target(job), rest))
        except Refused as refusal:
            self._refused(job, refusal.answer)
        del self.awaited[job.id]

    async def _from(self, job: Job, start: int) -> AsyncGenerator[bytes]:
        self.arrived = start
        while self.arrived < job.size:
            start = self.arrived
            try:
                async with aclosing(self._upstream.content(job.id, start, job.size, pace=self._meter.pace)) as chunks:
                    async for chunk in chunks:
                        self.arrived += len(chunk)
                        self._meter.count(len(chunk))
                        yield chunk
            except TransferBroken:
                if self.arrived - start < _PROGRESS:
                    raise

    def _check(self, job: Job, draft: Draft) -> None:
        if draft.sha256 == job.checksum:
            self.good[job] = draft
        else:
            self.mismatched.append(job.id)
            self.failures[job.id] = f"{Cause.TRANSFER_MISMATCH}: what arrived has the checksum {draft.sha256}"

    def _refused(self, job: Job, answer: Answer) -> None:
        if answer == Answer.DELETED:
            self.deleted.append(job.id)
        else:
            self.failures[job.id] = _REFUSALS[answer]
        if answer == Answer.LOST:
            self.lost.append(job)


def _target(job: Job) -> Target:
    return Target(job.file_name, job.size, job.checksum)
