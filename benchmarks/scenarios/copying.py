"""An empty site gets a verified copy of each workload, on loopback or from far away."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from benchmarks import sites
from benchmarks.bench import Bench
from benchmarks.minio_replication import minio_with
from benchmarks.peers import Rclone, Rsync, rclone_server, rsync_daemon
from benchmarks.processes import seconds
from benchmarks.relay import Link, through
from benchmarks.workloads import Workload

WORKLOADS = ("small", "mixed", "large")
FAR = Link(round_trip=0.1)

Aims = dict[str, tuple[float, float, float] | None]
"""For each peer, the least that its time divided by ours should be for each workload."""


def measure(bench: Bench) -> None:
    compare(bench, {"rsync": (1.0, 1.0, 1.2), "rclone": (2.5, 1.4, 1.2)})


def measure_far(bench: Bench) -> None:
    compare(bench, {"rsync": (2.0, 1.5, 1.2), "rclone": None}, FAR)


def measure_minio(bench: Bench) -> None:
    compare(bench, {"MinIO": (15, 3.0, 2.0)})


def measure_minio_far(bench: Bench) -> None:
    compare(bench, {"MinIO": None}, FAR)


def compare(bench: Bench, aims: Aims, link: Link | None = None) -> None:
    for index, name in enumerate(WORKLOADS):
        with ExitStack() as stack:
            workload = bench.workload(name)
            times = bench.interleave({who: _contender(who, bench, workload, link, stack) for who in ("geoblob", *aims)})
        medians = {who: bench.report(f"{name}: {who}", "s", *runs) for who, runs in times.items()}
        for peer, aim in aims.items():
            ratio = medians[peer] / medians["geoblob"]
            bench.report(f"{name}: {peer} / geoblob", "x", ratio, at_least=aim[index] if aim else None)


def _contender(who: str, bench: Bench, workload: Workload, link: Link | None, stack: ExitStack) -> Callable[[], float]:
    """Start its server with the workload, and return the function that times one copy."""
    folder = stack.enter_context(bench.scratch())

    def reached(url: str) -> str:
        return stack.enter_context(through(link, url, folder))

    if who == "geoblob":
        primary = stack.enter_context(sites.primary(bench, workload))
        return partial(
            sites.backfill_seconds, bench, primary, workload, GEOBLOB_PRIMARY_URL=reached(primary.client.url)
        )
    if who == "MinIO":
        return partial(stack.enter_context(minio_with(workload, folder)).seconds, bench, link)
    if who == "rsync":
        peer: Rsync | Rclone = Rsync(reached(stack.enter_context(rsync_daemon(workload, folder)).url))
    else:
        peer = Rclone(reached(stack.enter_context(rclone_server(workload, folder)).url), workload, link is not None)
    return partial(_peer_seconds, bench, peer, workload)


def _peer_seconds(bench: Bench, peer: Rsync | Rclone, workload: Workload) -> float:
    with bench.scratch() as target:
        bench.settle(workload.folder)
        taken = seconds(peer.copy, target) + seconds(peer.verify, target)
        workload.check_copy(target)
        return taken
