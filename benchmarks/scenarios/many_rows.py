"""From 100,000 to 1,000,000 rows, made in SQL: reads and claims must not slow down with the tables."""

import asyncio
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, aclosing, contextmanager

import httpx
from pydantic import SecretStr

from benchmarks import rows, sites
from benchmarks.bench import Bench
from benchmarks.processes import seconds
from benchmarks.sites import Site
from secondary_service.sync.worker import LANES
from shared.db.engine import Database
from shared.settings import Settings
from shared.wire.blobs import MAX_PAGE
from shared.work.queue import Queue
from shared.work.sync import sync

_COUNTS = (100_000, 1_000_000)
_SAMPLES = 15


def measure(bench: Bench) -> None:
    with ExitStack() as stack:
        few, many = (stack.enter_context(_operations(bench, count)) for count in _COUNTS)
        bench.settle()
        for name in few:
            times = bench.interleave({"100,000": few[name], "1,000,000": many[name]})
            before, after = (bench.report(f"{name} at {size} rows", "ms", *runs) for size, runs in times.items())
            bench.report(f"{name}: growth", "x", after / before, under=1.5)


@contextmanager
def _operations(bench: Bench, count: int) -> Iterator[dict[str, Callable[[], float]]]:
    """The secondary has no primary, so it downloads nothing and its rows stay as they are."""
    with (
        sites.primary(bench) as primary,
        sites.cut_off_secondary(bench) as secondary,
        httpx.Client(trust_env=False) as http,
    ):
        asyncio.run(rows.fill(primary, count))
        asyncio.run(rows.fill(secondary, count, verified=count // 2))
        site_token = primary.client.add_site("reader").token

        def get(site: Site, path: str, token: str = sites.TOKEN) -> httpx.Response:
            headers = {"Authorization": f"Bearer {token}"}
            return http.get(f"{site.client.url}/api/v1/{path}", headers=headers).raise_for_status()

        def typical(*request: Site | str) -> Callable[[], float]:
            return lambda: 1000 * statistics.median(seconds(get, *request) for _ in range(_SAMPLES))

        listing = feed = ""
        for _ in range(count // 2 // MAX_PAGE):  # to the middle
            listing = get(primary, f"blobs/upload?limit={MAX_PAGE}&cursor={listing}").json()["next_cursor"]
            feed = get(primary, f"replication/changes?limit={MAX_PAGE}&cursor={feed}", site_token).json()["next_cursor"]
        yield {
            "the primary's status": typical(primary, "status"),
            "the secondary's status": typical(secondary, "status"),
            "a listing page of 1,000": typical(primary, f"blobs/upload?cursor={listing}"),
            "a feed page of 1,000": typical(primary, f"replication/changes?cursor={feed}", site_token),
            "a claim of 2,000": lambda: asyncio.run(_claim(secondary)),
        }


async def _claim(secondary: Site) -> float:
    async with aclosing(Database(Settings(database_url=SecretStr(secondary.database_url)))) as db:
        queue, times = Queue(db, sync, lease=30), []
        for _ in range(_SAMPLES):
            started = time.perf_counter()
            batch = await queue.claim(LANES[0])
            times.append(time.perf_counter() - started)
            assert batch and batch.is_full
            await queue.release(batch)
    return 1000 * statistics.median(times)
