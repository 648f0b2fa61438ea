import asyncio

import pytest

from shared.db import counts, tables
from shared.db.migrate import migrate
from shared.wire.replication import BATCH_BYTES, BATCH_COUNT, SMALL_BLOB
from shared.work.moves import Outcome
from shared.work.queue import Lane, Queue
from shared.work.verification import verification
from tests.support.postgres import sql
from tests.support.rows import CHECKSUM, add_blobs

SMALL, LARGE = (Lane("pending", tables.states.c.verified_at.nulls_first(), large) for large in (False, True))


@pytest.fixture
async def queue(db):
    await migrate(db)
    return Queue(db, verification, lease=30)


def successes(batch):
    return [Outcome(job.id, CHECKSUM) for job in batch.jobs]


async def test_workers_claim_different_rows_in_batches_bounded_by_count(queue, database_url):
    ids = add_blobs(database_url, 2 * BATCH_COUNT + 5)
    batches = await asyncio.gather(*(queue.claim(SMALL) for _ in range(4)))
    claimed = [[job.id for job in batch.jobs] for batch in batches if batch]
    assert max(map(len, claimed)) <= BATCH_COUNT
    assert sorted(id for batch in claimed for id in batch) == sorted(ids)


async def test_batches_are_bounded_by_bytes_and_a_large_blob_travels_alone(queue, database_url):
    add_blobs(database_url, 100, size=SMALL_BLOB)
    assert await queue.look([SMALL, LARGE], ahead=1) == ({SMALL: 0}, False)
    add_blobs(database_url, 2, size=2**40)
    assert sum(job.size for job in (await queue.claim(SMALL)).jobs) == BATCH_BYTES
    assert [job.size for job in (await queue.claim(LARGE)).jobs] == [2**40]


async def test_a_look_ahead_says_when_a_retry_falls_due_and_a_claim_does_not_take_it_early(queue, database_url):
    retries = Lane("failed", tables.states.c.verification_retry_at, large=False)
    add_blobs(database_url, 1, verification_state=3, verification_retry_at="now() + interval '1 hour'")
    assert await queue.look([retries], ahead=60) == ({}, False)
    waits, _ = await queue.look([retries], ahead=7200)
    assert 3000 < waits[retries] <= 3600
    assert await queue.claim(retries) is None


async def test_a_worker_that_lost_its_lease_changes_nothing(queue, database_url):
    add_blobs(database_url, 3)
    late = await queue.claim(SMALL)
    end_the_lease = "UPDATE blob_states SET verification_lease_expires_at = now()"
    sql(database_url, end_the_lease)
    assert await queue.renew(late)
    assert await queue.look([], ahead=60) == ({}, False)

    sql(database_url, end_the_lease)
    assert await queue.look([], ahead=0) == ({}, True)
    await queue.expire()
    successor = await queue.claim(SMALL)
    assert not await queue.renew(late)
    await queue.release(late)
    await queue.finish(late, successes(late))
    assert sql(database_url, "SELECT DISTINCT verification_state FROM blob_states") == [(1,)]

    await queue.finish(successor, successes(successor))
    assert sql(database_url, "SELECT DISTINCT verification_state FROM blob_states") == [(2,)]


async def test_counts_stay_exact_while_they_are_folded(queue, db, database_url):
    for _ in range(4):
        add_blobs(database_url, 60, size=SMALL_BLOB + 1)

    async def work():
        while batch := await queue.claim(LARGE):
            [job] = batch.jobs
            await queue.finish(batch, [Outcome(job.id, CHECKSUM, "code: why" if job.id.int % 3 else None)])
            await counts.fold(db)

    await asyncio.gather(*(work() for _ in range(4)))

    async with db.autocommit() as connection:
        totals = {row.verdict: (row.blobs, row.bytes) for row in await counts.totals(connection)}
    walked = sql(database_url, "SELECT verification_state - 1, count(*), sum(size) FROM blob_states GROUP BY 1")
    assert totals == {verdict: (count, size) for verdict, count, size in walked}
    assert sql(database_url, "SELECT count(*) < 250 FROM blob_counts") == [(True,)]
