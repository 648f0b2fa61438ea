"""Adopting 200,000 files at each site, and the cron job's usual run, in which nothing has changed."""

import time
from functools import partial
from pathlib import Path

from benchmarks import sites
from benchmarks.bench import Bench
from benchmarks.peers import rsync_daemon
from benchmarks.processes import run, run_for_peak_memory, seconds
from benchmarks.sites import GEOBLOB, Site
from benchmarks.workloads import Workload


def measure(bench: Bench) -> None:
    few, many = bench.workload("small"), bench.workload("many")
    with sites.primary(bench) as primary:
        _adopt(bench, primary, few, "the primary")
    with sites.primary(bench) as primary:
        _adopt(bench, primary, many, "the primary")
        with sites.waiting_secondary(bench, primary, paused=True) as (secondary, first_contact):
            first_contact()
            _adopt(bench, secondary, many, "a secondary")
        _unchanged_runs(bench, primary, many)


def _adopt(bench: Bench, site: Site, workload: Workload, where: str) -> None:
    """Once only, since its time is not compared with anything."""
    bench.settle(workload.folder)
    command = [GEOBLOB, "adopt", workload.folder, "upload", "--link", "--dir", site.folder]
    started = time.perf_counter()
    peak = run_for_peak_memory(*command)
    name = f"adopt --link of {workload.count:,} files at {where}"
    bench.report(name, "s", time.perf_counter() - started)
    bench.report(f"{name}: peak memory", "MB", peak / 1e6, under=250)
    assert site.client.wait_until_verified(secondaries=()).types["upload"].count == workload.count


def _unchanged_runs(bench: Bench, primary: Site, workload: Workload) -> None:
    def timed(job: partial[None]) -> float:
        bench.settle(workload.folder)
        return seconds(job)

    with bench.scratch() as folder, rsync_daemon(workload, folder) as rsync:
        run("cp", "-al", workload.folder, copy := Path(folder, "copy"))
        jobs = {"geoblob push": partial(primary.push, workload), "rsync": partial(rsync.update, copy)}
        times = bench.interleave({name: partial(timed, job) for name, job in jobs.items()})
    ours, theirs = (bench.report(f"200,000 unchanged files: {name}", "s", *runs) for name, runs in times.items())
    bench.report("200,000 unchanged files: geoblob push / rsync", "x", ours / theirs, under=3)
