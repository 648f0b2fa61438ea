"""`push` from a bucket and `pull` into one, beside `rclone copy` between two."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import uvloop

from benchmarks import endless_bucket, rows, sites
from benchmarks.bench import Bench
from benchmarks.minio import minio
from benchmarks.processes import program, run, run_for_peak_memory, seconds, server
from benchmarks.scenarios.buckets import NO_EXTRA_REQUESTS, RCLONE_FLAGS, two_remotes
from benchmarks.seaweed import S3Server
from benchmarks.sites import GEOBLOB, Site
from benchmarks.workloads import Workload
from geoblob.host.ports import free_port


def measure(bench: Bench) -> None:
    for name in RCLONE_FLAGS:
        workload = bench.workload(name)
        with (
            bench.scratch() as folder,
            minio(program("minio"), folder, free_port()) as s3,
            sites.primary(bench, workload) as loaded,
        ):
            run(GEOBLOB, "pull", "upload", source := s3.new_url(), **loaded.variables, **s3.variables)
            times = bench.interleave(
                {
                    "geoblob push": partial(_push, bench, s3, source, workload),
                    "geoblob pull": partial(_pull, bench, s3, loaded),
                    "rclone copy": partial(_rclone, bench, s3, source, workload),
                }
            )
        medians = {who: bench.report(f"{name}, MinIO: {who}", "s", *runs) for who, runs in times.items()}
        for ours in ("geoblob push", "geoblob pull"):
            bench.report(f"{name}, MinIO: rclone / {ours}", "x", medians["rclone copy"] / medians[ours], at_least=1)


def _push(bench: Bench, s3: S3Server, source: str, workload: Workload) -> float:
    with sites.primary(bench) as primary:
        bench.settle(workload.folder)
        taken = seconds(run, GEOBLOB, "push", source, "upload", **primary.variables, **s3.variables)
        assert primary.client.status().types["upload"].count == workload.count
        return taken


def _pull(bench: Bench, s3: S3Server, primary: Site) -> float:
    bench.settle(primary.store)
    return seconds(run, GEOBLOB, "pull", "upload", s3.new_url(), **primary.variables, **s3.variables)


def _rclone(bench: Bench, s3: S3Server, source: str, workload: Workload) -> float:
    places, config = two_remotes(s3, "Minio", source)
    flags = ("--config=", "--fast-list", *RCLONE_FLAGS[workload.name].split(), *NO_EXTRA_REQUESTS)
    bench.settle(workload.folder)
    return seconds(run, "rclone", "copy", *places, *flags, **config)


def measure_memory(bench: Bench) -> None:
    """A million objects in, and at the same time a million empty blobs out over as many other objects. Once only."""
    s3 = S3Server(f"http://127.0.0.1:{(port := free_port())}", "key", "secret")
    command = [sys.executable, "-m", endless_bucket.__name__, port]
    with bench.scratch() as folder, server(command, port, folder / "bucket.log"), sites.primary(bench) as primary:
        uvloop.run(rows.fill(primary, endless_bucket.COUNT, empty=True))
        runs = {"push": ("s3://bucket/in", "job_artifact", "--delete"), "pull": ("upload", "s3://bucket/other")}
        run_one = partial(run_for_peak_memory, GEOBLOB, **primary.variables, **s3.variables)
        with ThreadPoolExecutor() as threads:
            for name, peak in {name: threads.submit(run_one, name, *words) for name, words in runs.items()}.items():
                bench.report(f"peak memory of {name} with 1,000,000 objects", "MB", peak.result() / 1e6, under=300)
        assert primary.client.status().types["job_artifact"].count == endless_bucket.COUNT
