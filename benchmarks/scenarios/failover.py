"""For how long a planned failover refuses writes."""

import asyncio
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import asyncpg

from benchmarks import rows, sites
from benchmarks.bench import Bench
from benchmarks.processes import wait_until
from benchmarks.sites import Site
from geoblob import GeoblobError, PrimaryStatus

_ROWS = (100_000, 5_000_000)
_LAST_CURSOR = """
    SELECT concat_ws('.', cluster_id, feed_passes.position, nonce) FROM site_identity, feed_passes
    ORDER BY feed_passes.position DESC LIMIT 1
"""
_WRITE_EVERY = 0.02


def measure(bench: Bench) -> None:
    pauses = []
    for count in _ROWS:
        with sites.primary(bench) as primary, sites.secondary(bench, primary) as secondary:
            asyncio.run(_fill_as_replicated(primary, secondary, count))
            runs = _back_and_forth(bench, primary, secondary)
            pauses.append(bench.report(f"writes refused, with {count:,} rows", "s", *runs, under=2))
    bench.report("writes refused: growth", "x", pauses[1] / pauses[0], under=1.5)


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


async def _fill_as_replicated(primary: Site, secondary: Site, count: int) -> None:
    with sites.frozen(primary):
        await asyncio.gather(rows.fill(primary, count), rows.fill(secondary, count))
        ours, theirs = [await asyncpg.connect(site.database_url) for site in (primary, secondary)]
        cursor = await ours.fetchval(_LAST_CURSOR)
        await theirs.execute("UPDATE site_identity SET cursor = $1, position = $2", cursor.replace("-", ""), count)
        await asyncio.gather(ours.close(), theirs.close())
