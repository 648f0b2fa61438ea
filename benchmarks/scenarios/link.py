"""What crosses the link between two sites, how full it is kept, and what a writer waits for."""

import os
import secrets
import statistics

from benchmarks import sites
from benchmarks.bench import Bench
from benchmarks.processes import run, seconds
from benchmarks.relay import Link, relay_to
from benchmarks.sites import GEOBLOB, TOKEN
from shared.units import CHUNK
from shared.wire.packing import packs_well

_NARROW = Link(round_trip=0.1, bytes_per_second=100e6 / 8)
_WRITES = 30


def measure(bench: Bench) -> None:
    for name in ("small", "some", "logs"):
        _first_copy(bench, name)
    _sampling(bench)
    _waiting_writes(bench)
    _rename(bench)


def _first_copy(bench: Bench, name: str) -> None:
    workload = bench.workload(name)
    with (
        bench.scratch() as folder,
        sites.primary(bench, workload) as primary,
        relay_to(primary.client.url, _NARROW, folder) as relay,
    ):
        times = [sites.backfill_seconds(bench, primary, workload, GEOBLOB_PRIMARY_URL=relay.url) for _ in bench.rounds]
        crossed = 100 * relay.crossed()[1] / len(times) / workload.bytes
    bench.report(f"{name}: bytes on the link, of the blobs' bytes", "%", crossed, under=25 if name == "logs" else None)
    shares = (100 * workload.bytes / taken / _NARROW.bytes_per_second for taken in times)
    bench.report(f"{name}: blobs' bytes a second, of the link's", "%", *shares, at_least=90)


def _sampling(bench: Bench) -> None:
    """All that zstd costs bytes that do not pack."""
    pieces = [os.urandom(CHUNK) for _ in range(64)]
    times = (16 * seconds(lambda: [*map(packs_well, pieces)]) for _ in bench.rounds)
    bench.report("finding that a GiB of random bytes does not pack", "ms", *(1000 * each for each in times))


def _waiting_writes(bench: Bench) -> None:
    with (
        bench.scratch() as folder,
        sites.primary(bench) as primary,
        relay_to(primary.client.url, _NARROW, folder) as relay,
        sites.secondary(bench, primary, GEOBLOB_PRIMARY_URL=relay.url),
    ):
        times = []
        for copies in (0, 1):
            primary.client.change_type("upload", wait_for_copies=copies)
            times.append(
                [seconds(primary.client.put, "upload", secrets.token_hex(8), os.urandom(4096)) for _ in range(_WRITES)]
            )
            primary.client.wait_until_verified()
    for name, statistic in (("median", statistics.median), ("longest", max)):
        trips = (statistic(times[1]) - statistics.median(times[0])) / _NARROW.round_trip
        bench.report(f"round trips that waiting for a copy adds: {name}", "", trips, under=3)


def _rename(bench: Bench) -> None:
    workload = bench.workload("mixed")
    with (
        bench.scratch() as folder,
        sites.primary(bench) as primary,
        relay_to(primary.client.url, Link(), folder) as to_push,
        relay_to(primary.client.url, Link(), folder) as between,
        sites.secondary(bench, primary, GEOBLOB_PRIMARY_URL=between.url),
    ):

        def push() -> list[int]:
            run(GEOBLOB, "push", source, "upload", "--delete", GEOBLOB_URL=to_push.url, GEOBLOB_TOKEN=TOKEN)
            primary.client.wait_until_verified()
            return [sum(relay.crossed()) for relay in (to_push, between)]

        (source := folder / "source").mkdir()
        run("cp", "-al", workload.folder, source / "old")
        before = push()
        (source / "old").rename(source / "new")
        for name, first, second in zip(("from push", "between the sites"), before, push(), strict=True):
            bench.report(
                f"share of a renamed GiB that crosses {name}", "%", 100 * (second - first) / workload.bytes, under=1
            )
