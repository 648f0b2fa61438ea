"""An empty place in S3 gets a verified copy of another, as if the two were on different servers."""

from functools import partial

from benchmarks import sites
from benchmarks.bench import Bench
from benchmarks.processes import program, run, seconds
from benchmarks.seaweed import S3Server, seaweedfs
from benchmarks.sites import Site
from benchmarks.workloads import Workload
from geoblob.host.ports import free_port

RCLONE_FLAGS = {"small": "--transfers 32 --checkers 32", "mixed": "--transfers 8", "large": "--transfers 4"}
NO_EXTRA_REQUESTS = ("--no-check-dest", "--s3-no-head", "--s3-no-check-bucket", "--use-server-modtime")


def measure(bench: Bench) -> None:
    for name in RCLONE_FLAGS:
        workload = bench.workload(name)
        with bench.scratch() as folder, seaweedfs(program("weed"), folder, free_port) as s3:
            source = s3.new_url()
            with sites.primary(bench, workload, GEOBLOB_STORAGE=source, **s3.variables) as primary:
                times = bench.interleave(
                    {
                        "geoblob": partial(_ours, bench, s3, primary, workload),
                        "rclone": partial(_rclone, bench, s3, source, workload),
                    }
                )
        ours, theirs = (bench.report(f"{name} in S3: {contender}", "s", *runs) for contender, runs in times.items())
        bench.report(f"{name} in S3: rclone / geoblob", "x", theirs / ours, at_least=1)


def two_remotes(s3: S3Server, provider: str, source: str) -> tuple[tuple[str, str], dict[str, str]]:
    """rclone's names for the source and a new target, and its settings. Within one remote, the server would copy."""
    places = (source.replace("s3://", "from:"), s3.new_url().replace("s3://", "to:"))
    return places, s3.as_rclone_remote("from", provider) | s3.as_rclone_remote("to", provider)


def _ours(bench: Bench, s3: S3Server, primary: Site, workload: Workload) -> float:
    return sites.backfill_seconds(bench, primary, workload, GEOBLOB_STORAGE=s3.new_url(), **s3.variables)


def _rclone(bench: Bench, s3: S3Server, source: str, workload: Workload) -> float:
    places, config = two_remotes(s3, "SeaweedFS", source)
    common = (*places, "--config=", "--fast-list", "--exclude=/*.json", *RCLONE_FLAGS[workload.name].split())
    bench.settle(workload.folder)
    copying = seconds(run, "rclone", "copy", *common, *NO_EXTRA_REQUESTS, **config)
    return copying + seconds(run, "rclone", "check", "--download", *common, **config)
