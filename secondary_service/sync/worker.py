"""Downloads what the registry lacks: fetch, check, make durable, and only then record."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from uuid import UUID

from sqlalchemy import func, select, update

from secondary_service.db import selection
from secondary_service.site import Secondary
from secondary_service.sync.download import Download
from secondary_service.sync.meter import Meter
from secondary_service.sync.sharing import share_with_twins
from secondary_service.upstream import LATEST, TransferBroken
from shared.db.tables import identity, states
from shared.store.contract import FileError, LocalStore
from shared.store.drafts import Draft, Drafts, drafts_in
from shared.tasks import race
from shared.wire.blobs import SyncState as State
from shared.wire.errors import GeoblobError
from shared.wire.failures import Cause
from shared.work.moves import Outcome
from shared.work.queue import Batch, Job, Lane, Queue
from shared.work.sync import sync
from shared.work.worker import Worker

_row, _site = states.c, identity.c
# From both ends: a backfill holds up no new blob, and new blobs never starve a backfill.
_ENDS = (_row.feed_position.desc(), _row.feed_position)
_END_OF_FEED = select(func.greatest(_site.primary_position, _site.lookahead_position)).scalar_subquery()
_IS_NEWEST = _row.feed_position > _END_OF_FEED - LATEST
LANES = [
    *(Lane(State.PENDING, _row.feed_position, large=False) for _ in range(2)),  # one receives while the other syncs
    # The newest few have a lane to themselves, so that they neither wait for a full batch nor travel in one.
    Lane(State.PENDING, _row.feed_position.desc(), large=False, only=_IS_NEWEST),
    Lane(State.PENDING, _row.feed_position.desc(), large=False, only=~_IS_NEWEST),
    *(Lane(State.PENDING, order, large=True) for order in 2 * _ENDS),
    *(Lane(State.FAILED, _row.retry_at, large) for large in (False, True)),
]
# A blob of a few mebibytes mostly waits, for the link and the disk. A bucket's lanes would cost too much memory.
_MORE_FOR_A_FOLDER = [Lane(State.PENDING, order, large=True) for order in 2 * _ENDS]
_TOMBSTONE_DELAY = 0.2


class SyncWorker(Worker):
    def __init__(self, site: Secondary) -> None:
        queue = Queue(site.db, sync, site.settings.lease)
        lanes = [*LANES, *(_MORE_FOR_A_FOLDER if isinstance(site.store, LocalStore) else ())]
        super().__init__(queue, lanes, site.problems, work=site.to_sync, progress=site.progress)
        self._site = site
        self._meter = Meter(site)

    def can_work(self) -> bool:
        return self._site.reachable and not self._site.controls.paused

    async def process(self, batch: Batch) -> None:
        await race(self._copy(batch), self._until_paused())

    async def _until_paused(self) -> None:
        while not self._site.controls.paused:
            await self._site.controls_changed.listen().wait()

    async def _copy(self, batch: Batch) -> None:
        batch.unfinished.difference_update(await selection.exclude_among(self._site.db, list(batch.unfinished)))
        async with drafts_in(self._site.store) as drafts:
            if batch.lane.source == State.FAILED:
                await self._keep_good_files(batch, drafts, batch.jobs)
            await self._share_copies(batch, drafts)
            # Of twins in one batch, one is downloaded and the others share its bytes, if they can.
            firsts = {job.checksum if job.size else job.id: job for job in _unfinished(batch)}
            if await self._download(batch, drafts, [*firsts.values()]) and batch.unfinished:
                await self._share_copies(batch, drafts)
                await self._download(batch, drafts, _unfinished(batch))

    async def _keep_good_files(self, batch: Batch, drafts: Drafts, jobs: Sequence[Job]) -> None:
        """Record the files that are already there and right, in place of downloading them.

        Their worker may have died before recording them, or the database was restored. One may be the last good copy.
        """
        if good := await self._read_back(jobs):
            found = {outcome.id for outcome in good}
            jobs = [job for job in jobs if job.id in found]
            kept = set(await drafts.make_durable([Draft(job.file_name, job.size, job.checksum) for job in jobs]))
            verified = await self._read_back([job for job in jobs if job.file_name in kept])  # they may be new files
            await self.queue.finish(batch, verified, success="succeed_verified")

    async def _share_copies(self, batch: Batch, drafts: Drafts) -> None:
        """Record the blobs whose bytes are here. One that does not read back right is downloaded after all."""
        if shared := await share_with_twins(self._site, drafts, _unfinished(batch)):
            unplaced = await drafts.place({job.file_name: draft for job, draft in shared.items()})
            verified = await self._verified({job: shared[job] for job in shared if job.file_name not in unplaced})
            await self.queue.finish(batch, verified, success="succeed_verified")

    async def _download(self, batch: Batch, drafts: Drafts, jobs: Sequence[Job]) -> bool:
        """Returns whether each of the jobs has been finished, for better or worse."""
        if not jobs:
            return True
        upstream = self._site.upstream
        download = Download(upstream, self._meter, drafts, jobs)
        try:
            try:
                group_bytes = self._site.store.group_bytes
                fetching = download.fetch_alone() if batch.lane.large else download.fetch_together(group_bytes)
                await race(fetching, self._report_progress(batch, download))
            finally:
                await self._meter.pay()
        except FileError as error:
            await self._fail(batch, batch.unfinished, f"{Cause.WRITE_FAILED}: {error}")
            return False
        except TransferBroken as broken:
            await self._record(batch, drafts, download)
            # If the primary is gone, that is one problem of the site. If not, one blob takes the blame and backs off,
            # so that it cannot block its lane for ever.
            await upstream.check()
            await self._fail(batch, list(download.awaited)[:1], f"{Cause.TRANSFER_FAILED}: {broken.cause}")
        else:
            await self._record(batch, drafts, download)
        if download.mismatched:
            await upstream.report_suspects(download.mismatched)
        if download.deleted:
            await asyncio.sleep(_TOMBSTONE_DELAY)  # no failure: the rows are released, and the feed says the rest
        return batch.unfinished.isdisjoint(job.id for job in jobs)

    async def _report_progress(self, batch: Batch, download: Download) -> None:
        """Record each second how much has arrived, so that the status of every process counts down."""
        first = min(batch.unfinished)
        reporting = update(states).where(_row.id == first, sync.lease_token == batch.token)
        while True:
            await asyncio.sleep(1)
            with suppress(GeoblobError):  # a short outage of the database need not cost a long transfer
                await self._site.db.execute(reporting.values(arrived_bytes=download.arrived))
                self._site.progress.wake()

    async def _fail(self, batch: Batch, ids: Iterable[UUID], reason: str) -> None:
        await self.queue.finish(batch, [Outcome(id, reason=reason) for id in ids])

    async def _record(self, batch: Batch, drafts: Drafts, download: Download) -> None:
        if batch.lane.source != State.FAILED:  # the retry of a lost blob would look too, but may be an hour away
            await self._keep_good_files(batch, drafts, [job for job in download.lost if not job.has_copy])
        unplaced = await drafts.place({job.file_name: draft for job, draft in download.good.items()})
        failures = download.failures | {
            job.id: f"{Cause.WRITE_FAILED}: {unplaced[job.file_name]}"
            for job in download.good
            if job.file_name in unplaced
        }
        placed = [job for job in download.good if job.id not in failures]
        verified = await self._verified({job: download.good[job] for job in placed})
        await self.queue.finish(batch, verified, success="succeed_verified")
        # A copy that does not read back is the verifier's to judge.
        unconfirmed = [Outcome(job.id, job.checksum) for job in placed if job.id in batch.unfinished]
        await self.queue.finish(batch, [*unconfirmed, *(Outcome(id, reason=reason) for id, reason in failures.items())])
        if unconfirmed:
            self._site.to_verify.wake()

    async def _verified(self, placed: dict[Job, Draft]) -> list[Outcome]:
        """An outcome for each file that was read back as it was written, or reads back right now."""
        unread = [job for job, draft in placed.items() if not draft.is_read_back]
        read = [Outcome(job.id, job.checksum) for job, draft in placed.items() if draft.is_read_back]
        return read + await self._read_back(unread)

    async def _read_back(self, jobs: Sequence[Job]) -> list[Outcome]:
        """An outcome for each job whose file, as read from the store, has the right checksum."""
        if not jobs:
            return []
        just_written = {job.file_name for job in jobs if not job.read_before}
        readings = await self._site.store.checksums([job.file_name for job in jobs], just_written)
        return [Outcome(job.id, job.checksum) for job, read in zip(jobs, readings, strict=True) if read == job.checksum]


def _unfinished(batch: Batch) -> list[Job]:
    return [job for job in batch.jobs if job.id in batch.unfinished]
