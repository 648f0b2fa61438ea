"""Reads stored bytes back and compares them with the recorded checksum."""

import time
from uuid import UUID

from shared.db.tables import states
from shared.db.twins import verified_twins
from shared.store.contract import FileError, FileMissing, NoAnswer, Store
from shared.tasks import Wakeup, race
from shared.wire.blobs import VerificationState as State
from shared.wire.failures import Cause
from shared.work.loops import Problems, repeat
from shared.work.moves import Outcome
from shared.work.queue import Afterwards, Batch, Job, Lane, Queue
from shared.work.worker import Worker

_LONGEST_PAUSE = 600
_CLAIMED_AGAIN_WITHIN = 15


class Verifier(Worker):
    def __init__(
        self, queue: Queue, store: Store, problems: Problems, afterwards: Afterwards, *, work: Wakeup, progress: Wakeup
    ) -> None:
        row = states.c
        new_first, longest_due = row.verified_at.nulls_first(), row.verification_retry_at.nulls_first()
        lanes = [
            *(Lane(State.PENDING, new_first, large) for large in (False, False, True, True)),
            *(Lane(State.FAILED, longest_due, large) for large in (False, True)),
        ]
        super().__init__(queue, lanes, problems, work=work, progress=progress)
        self._store = store
        self._afterwards = afterwards
        self._set_aside: dict[UUID, tuple[float, NoAnswer]] = {}
        """The blobs that the store gave no answer for, each with the time by which it will have been tried again."""

    async def run(self, idle_pause: float, gap: float = 0, busy_gap: float = 0) -> None:
        reporting = repeat(self._report, self._problems, every=60, wakeup=self._progress, gap=0.5)
        await race(super().run(idle_pause, gap, busy_gap), reporting)

    async def process(self, batch: Batch) -> None:
        started = time.monotonic()
        just_written = {job.file_name for job in batch.jobs if not job.read_before}
        readings = await self._store.checksums([job.file_name for job in batch.jobs], just_written)
        outcomes, unanswered = [], {}
        for job, reading in zip(batch.jobs, readings, strict=True):
            self._set_aside.pop(job.id, None)
            if isinstance(reading, NoAnswer):
                unanswered[job.id] = reading
            else:
                outcomes.append(_judge(job, reading))
        aside = self._note_unanswered(unanswered, time.monotonic() - started)
        await self.queue.finish(batch, outcomes, self._afterwards)
        newly_bad = {job.id: job.checksum for job in batch.jobs if not job.damaged}
        await self._recheck_twins(
            {newly_bad[each.id] for each in outcomes if each.checksum and each.reason and each.id in newly_bad}
        )
        if unanswered:
            # Their lease is left to run out, which counts no failure. Released, they would be claimed first again.
            await Queue(self.queue.db, self.queue.machine, lease=aside).renew(batch)
            batch.unfinished.clear()

    async def _recheck_twins(self, sha256s: set[str]) -> None:
        """Have the twins of damaged copies read now, since they may share their files."""
        if sha256s and (ids := await verified_twins(self.queue.db, sha256s)):
            async with self.queue.db.transaction() as connection:
                await self.queue.machine.fire_on(connection, "recheck", ids)

    def _note_unanswered(self, blobs: dict[UUID, NoAnswer], wasted: float) -> float:
        """Set blobs aside, and return for how long: so long that all such batches together keep one lane busy."""
        batches = 1 + len({due for due, _ in self._set_aside.values()}) if blobs else 0
        pause = min(batches * wasted, _LONGEST_PAUSE)
        due = time.monotonic() + pause + _CLAIMED_AGAIN_WITHIN + 2 * wasted
        self._set_aside |= {id: (due, error) for id, error in blobs.items()}
        return pause

    async def _report(self) -> None:
        """Raise one problem of the site while blobs are set aside. Those that never came back are deleted or done."""
        now = time.monotonic()
        self._set_aside = {id: entry for id, entry in self._set_aside.items() if entry[0] > now}
        for _, error in self._set_aside.values():
            raise error.as_problem()


def _judge(job: Job, reading: str | FileError) -> Outcome:
    if isinstance(reading, FileMissing):
        return Outcome(job.id, reason=f"{Cause.FILE_MISSING}: the file is not in the store")
    if isinstance(reading, FileError):
        return Outcome(job.id, reason=f"{Cause.READ_ERROR}: {reading}")
    if reading != job.checksum:
        return Outcome(
            job.id, reading, f"{Cause.CHECKSUM_MISMATCH}: the stored bytes differ from the recorded checksum"
        )
    return Outcome(job.id, reading)
