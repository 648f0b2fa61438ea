"""A machine's rows as a work queue: claim a batch, keep its lease, finish it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache
from typing import Any, NamedTuple
from uuid import UUID, uuid4

import structlog
from sqlalchemy import (
    ColumnElement,
    Executable,
    Integer,
    Select,
    Uuid,
    any_,
    bindparam,
    func,
    literal_column,
    select,
    update,
)
from sqlalchemy.dialects.postgresql import ARRAY

from shared.db import events
from shared.db.blob_rows import FILE_NAME
from shared.db.columns import UNSYNCED, among, to_hex
from shared.db.engine import Connection, Database
from shared.db.tables import states
from shared.wire.events import SITE, Kind
from shared.wire.replication import BATCH_BYTES, BATCH_COUNT, SMALL_BLOB
from shared.work.moves import LEASE_END, Outcome, RowMachine, lock_rows
from shared.work.verification import verification

Afterwards = Callable[[Connection, list[UUID], list[Outcome]], Awaitable[None]]
"""Given the rows that succeeded after failing before, and those that failed."""

log = structlog.get_logger()


@dataclass(frozen=True, eq=False)
class Lane:
    """A stream of batches that never waits for another lane. An index must serve its `source` in its `order`."""

    source: str
    order: ColumnElement[Any]
    large: bool
    only: ColumnElement[bool] | None = None


class Job(NamedTuple):
    id: UUID
    file_name: str
    size: int
    checksum: str
    read_before: bool
    failed_before: bool
    damaged: bool
    has_copy: bool
    failed_verifications: int
    """In a row. Unlike `damaged`, it outlasts new bytes until they have been read back."""


@dataclass
class Batch:
    lane: Lane
    token: UUID
    jobs: list[Job]
    unfinished: set[UUID] = field(init=False)

    def __post_init__(self) -> None:
        self.jobs.sort(key=lambda job: job.file_name)  # the order of the store, and of the primary's answer
        self.unfinished = {job.id for job in self.jobs}

    @property
    def is_full(self) -> bool:
        return self.lane.large or len(self.jobs) == BATCH_COUNT or sum(job.size for job in self.jobs) >= BATCH_BYTES


class Queue:
    def __init__(self, db: Database, machine: RowMachine, lease: float) -> None:
        self.db = db
        self.machine = machine
        self.lease = timedelta(seconds=lease)
        self._held = machine.lease_token == bindparam("holder")

    async def look(self, lanes: Sequence[Lane], ahead: float) -> tuple[dict[Lane, float], bool]:
        """The seconds until each lane has work, if that is within `ahead`, and whether a lease has run out.

        It is one read, so that looking for work costs an idle site almost nothing.
        """
        [(expired, *waits)] = await self.db.fetch(_look(self.machine, *lanes), ahead=timedelta(seconds=ahead))
        due = {lane: wait.total_seconds() for lane, wait in zip(lanes, waits, strict=True) if wait is not None}
        return due, expired is not None

    async def claim(self, lane: Lane) -> Batch | None:
        token = uuid4()
        claimed = await self.db.fetch(_claim(self.machine, lane), token=token, lease=self.lease)
        return Batch(lane, token, [Job(*job) for job in claimed]) if claimed else None

    async def renew(self, batch: Batch) -> bool:
        """Extend the batch's lease. False once none of its unfinished rows is under it."""
        ids = list(batch.unfinished)
        statement = update(states).where(among(states.c.id, ids), self._held)
        statement = statement.values({self.machine.lease_expires_at: LEASE_END})
        async with self.db.transaction() as connection:
            await lock_rows(connection, ids)
            return (await connection.execute(statement, {"lease": self.lease, "holder": batch.token})).rowcount > 0

    async def finish(
        self,
        batch: Batch,
        outcomes: Sequence[Outcome],
        afterwards: Afterwards | None = None,
        *,
        success: str = "succeed",
    ) -> None:
        """Succeed, or with a reason fail, those of the rows that are still under the batch's lease."""
        if not outcomes:
            return
        good = [outcome for outcome in outcomes if outcome.reason is None]
        bad = [outcome for outcome in outcomes if outcome.reason is not None]
        were_bad = {job.id for job in batch.jobs if job.failed_verifications}
        is_one_statement = len(outcomes) == 1 and not afterwards and not were_bad
        async with self.db.autocommit() if is_one_statement else self.db.transaction() as connection:
            if good and bad:
                await lock_rows(connection, [outcome.id for outcome in outcomes])
            succeeded = set(await self.machine.fire(connection, success, good, self._held, holder=batch.token))
            failed = set(await self.machine.fire(connection, "fail", bad, self._held, holder=batch.token))
            failures = [outcome for outcome in bad if outcome.id in failed]
            is_verifying = self.machine is verification
            if is_verifying or success == "succeed_verified":
                await events.record_of_blobs(connection, Kind.BLOB_HEALED, succeeded & were_bad, SITE)
            if is_verifying:
                await events.record_of_blobs(connection, Kind.BLOB_DAMAGED, failed - were_bad, SITE)
            if afterwards:
                recovered = [job.id for job in batch.jobs if job.failed_before and job.id in succeeded]
                await afterwards(connection, recovered, failures)
        batch.unfinished.difference_update(outcome.id for outcome in outcomes)
        if healed := [job.id for job in batch.jobs if job.damaged and job.id in succeeded]:
            log.info("blobs repaired", count=len(healed), first=str(healed[0]))
        if failures:
            log.warning("blobs failed", count=len(failures), first=str(failures[0].id), reason=failures[0].reason)

    async def release(self, batch: Batch) -> None:
        """Hand back what is unfinished, counting no failure."""
        if batch.unfinished:
            async with self.db.transaction() as connection:
                await self.machine.fire_on(connection, "release", batch.unfinished, self._held, holder=batch.token)

    async def expire(self) -> None:
        """Take back the rows of dead workers."""
        async with self.db.transaction() as connection:
            ids = await connection.scalars(_expired(self.machine).limit(BATCH_COUNT))
            await self.machine.fire_on(connection, "expire", ids)


def _expired(machine: RowMachine) -> Select[UUID]:
    return select(states.c.id).where(machine.can("expire")).order_by(machine.lease_expires_at)


def _waiting(machine: RowMachine, lane: Lane) -> Select[UUID, int]:
    row, small = states.c, literal_column(str(SMALL_BLOB), Integer)
    sized = row.size > small if lane.large else row.size <= small
    waiting = select(row.id, row.size).where(machine.can("start", lane.source), sized).order_by(lane.order)
    return waiting if lane.only is None else waiting.where(lane.only)


@cache
def _look(machine: RowMachine, *lanes: Lane) -> Executable:
    def wait(lane: Lane) -> Select[Any]:
        due_at = machine.retry_at if lane.source == "failed" else func.now()
        return _waiting(machine, lane).with_only_columns(due_at - func.now(), maintain_column_froms=True)

    return select(*(query.limit(1).scalar_subquery() for query in (_expired(machine), *map(wait, lanes))))


@cache
def _claim(machine: RowMachine, lane: Lane) -> Executable:
    row = states.c
    waiting = _waiting(machine, lane).limit(1 if lane.large else BATCH_COUNT)
    picked = waiting.with_for_update(skip_locked=True, key_share=True).cte("picked")
    ahead = func.sum(picked.c.size).over(rows=(None, 0)) - picked.c.size
    sized = select(picked.c.id, ahead.label("bytes_ahead")).subquery()
    fitting = select(func.array_agg(sized.c.id)).where(sized.c.bytes_ahead < BATCH_BYTES).scalar_subquery()
    job = (row.id, FILE_NAME.label("file_name"), row.size, to_hex(row.checksum))
    history = (row.verification_checksum.is_not(None), machine.retry_count > 0, row.verification_failure.is_not(None))
    # A claim that a crash loses is like one that ran out, so it need not wait for the disk.
    claim = machine.statement("start", row.id == any_(fitting.cast(ARRAY(Uuid))), UNSYNCED)
    return claim.returning(*job, *history, row.has_copy, row.verification_retry_count)
