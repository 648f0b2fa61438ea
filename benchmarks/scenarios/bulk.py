"""Each bulk operation, with stale statistics: it must grow about linearly, and hold up no new blob."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks import delays, sites
from benchmarks.bench import Bench
from benchmarks.bulk import BulkPair, BulkSite
from benchmarks.processes import seconds
from benchmarks.sites import Site

_FEW, _MANY = 100_000, 1_000_000
_UPLOADS_A_SECOND = 2


def measure(bench: Bench, *, statistics: bool = True) -> None:
    """One run of each, since a run takes a quarter of an hour or more."""
    few = dict(_run_all(bench, _FEW, statistics=statistics))
    for name, (taken, longest_delay) in _run_all(bench, _MANY, statistics=statistics):
        bench.report(f"{name}, 100,000 rows", "s", few[name][0])
        bench.report(f"{name}, 1,000,000 rows", "s", taken)
        bench.report(f"{name}: growth", "x", taken / few[name][0], under=15)
        bench.report(f"{name}: longest wait of a new blob", "s", max(longest_delay, few[name][1]), under=2)


def _run_all(bench: Bench, count: int, *, statistics: bool = True) -> Iterator[tuple[str, tuple[float, float]]]:
    """Each operation's name, with its seconds and the longest that a new blob took to be verified meanwhile."""
    with sites.primary(bench) as primary, sites.secondary(bench, primary) as secondary:
        first, second = (BulkSite(site.client, site.database_url, site.store) for site in (primary, secondary))
        pair = BulkPair(first, second, count)
        with sites.frozen(primary), sites.frozen(secondary):
            pair.fill()
        secondary.client.wait_until_verified()
        for name, operation in pair.operations().items():
            if statistics:
                pair.analyze()
            bench.settle()
            yield name, _beside_uploads(operation, primary, secondary)


def _beside_uploads(operation: Callable[[], None], primary: Site, secondary: Site) -> tuple[float, float]:
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(seconds, operation)
        waits = delays.of_uploads(primary, secondary, _UPLOADS_A_SECOND, lambda sent: not (sent and running.done()))
        return running.result(), max(waits)
