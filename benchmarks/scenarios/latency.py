"""How soon an upload is verified at the secondary, at 50 small uploads a second."""

import math
from concurrent.futures import ThreadPoolExecutor

from benchmarks import delays, sites
from benchmarks.bench import Bench
from benchmarks.processes import wait_until
from benchmarks.sites import Site
from benchmarks.workloads import Workload

_RATE = 50
_QUIET_UPLOADS = 1000


def measure(bench: Bench) -> None:
    with sites.primary(bench) as primary, sites.secondary(bench, primary) as secondary:
        runs = [delays.of_uploads(primary, secondary, _RATE, lambda sent: sent < _QUIET_UPLOADS) for _ in bench.rounds]
    _report(bench, "otherwise idle", runs, 100)


def measure_busy(bench: Bench) -> None:
    for name, situation in (("many", "during a backfill of 200,000"), ("huge", "during a blob of 4 GiB")):
        workload = bench.workload(name)
        with sites.primary(bench, workload) as primary:
            _report(bench, situation, [_during_copy(bench, primary, workload) for _ in bench.rounds], 2000)


def _during_copy(bench: Bench, primary: Site, workload: Workload) -> list[float]:
    """From the secondary's first contact until it has verified the workload."""
    with sites.waiting_secondary(bench, primary) as (secondary, first_contact), ThreadPoolExecutor() as threads:
        bench.settle(primary.store)
        first_contact()
        copy = threads.submit(wait_until, lambda: secondary.verified() == workload.count, every=0.5)
        measured = delays.of_uploads(primary, secondary, _RATE, lambda _: not copy.done())
        copy.result()
        return measured


def _report(bench: Bench, situation: str, runs: list[list[float]], target: float) -> None:
    for name, share, under in (("p50", 0.5, None), ("p99", 0.99, target)):
        quantiles = [1000 * sorted(run)[math.ceil(share * len(run)) - 1] for run in runs]
        bench.report(f"acknowledged to verified, {situation}: {name}", "ms", *quantiles, under=under)
