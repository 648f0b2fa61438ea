"""For how long a planned failover refuses writes."""

import asyncio
import secrets
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import asyncpg

from benchmarks import rows, sites
from benchmarks.bench import Bench
from benchmarks.processes import wait_until
from benchmarks.sites import Site
from geoblob import GeoblobError, PrimaryStatus

_ROWS = 1_000_000
_WRITE_EVERY = 0.02


def measure(bench: Bench) -> None:
    with sites.primary(bench) as primary:
        primary.push(bench.workload("many"), "--exclude=/0[5-9]*/")
        with sites.secondary(bench, primary) as secondary:
            assert secondary.verified() == 100_000
            bench.report(
                "writes refused, with 100,000 blobs", "s", *_back_and_forth(bench, primary, secondary), under=10
            )
    with sites.primary(bench) as primary, sites.secondary(bench, primary) as secondary:
        asyncio.run(_fill_as_replicated(primary, secondary))
        bench.report("writes refused, with 1,000,000 rows", "s", *_back_and_forth(bench, primary, secondary))


def _back_and_forth(bench: Bench, primary: Site, secondary: Site) -> list[float]:
    pauses, old, new = [], primary, secondary
    for _ in bench.rounds:
        bench.settle()
        pauses.append(_pause_in_writes(old, new))
        wait_until(lambda: _is_followed(new), every=0.5)  # noqa: B023 - it ends within this round
        old, new = new, old
    return pauses


def _pause_in_writes(old: Site, new: Site) -> float:
    """From the last write that the old primary acknowledges to the first that the new one does."""
    assert _takes_a_write(old)
    last = time.perf_counter()
    with ThreadPoolExecutor() as threads:
        promotion = threads.submit(new.client.promote)
        while _takes_a_write(old):
            last = time.perf_counter()
            if promotion.done():
                raise AssertionError(promotion.result())
        while not _takes_a_write(new):
            if promotion.done():
                promotion.result()
        return time.perf_counter() - last


def _takes_a_write(site: Site) -> bool:
    time.sleep(_WRITE_EVERY)
    try:
        return bool(site.client.put("job_artifact", secrets.token_hex(8), b"content"))
    except GeoblobError:
        return False


def _is_followed(primary: Site) -> bool:
    status = primary.client.status()
    return isinstance(status, PrimaryStatus) and all(site.in_sync for site in status.secondaries)


async def _fill_as_replicated(primary: Site, secondary: Site) -> None:
    primary.process.send_signal(signal.SIGSTOP)
    try:
        await rows.fill_primary(primary, _ROWS)
        await rows.fill_secondary(secondary, _ROWS, verified=_ROWS)
        ours, theirs = [await asyncpg.connect(site.database_url) for site in (primary, secondary)]
        cursor = await ours.fetchval(
            "SELECT concat_ws('.', cluster_id, position, mark) FROM primary_identity, feed_marks ORDER BY position DESC"
        )
        await theirs.execute("UPDATE registry_identity SET cursor = $1, position = $2", cursor.replace("-", ""), _ROWS)
        await asyncio.gather(ours.close(), theirs.close())
    finally:
        primary.process.send_signal(signal.SIGCONT)
