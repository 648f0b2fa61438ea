"""What events add to a write. The same site runs without them, by a patch that exists only here."""

import os
import secrets
import statistics
import sys
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

from benchmarks import sites
from benchmarks.bench import Bench
from benchmarks.processes import seconds
from benchmarks.sites import GEOBLOB, Site

_WRITES = 1000


def measure(bench: Bench) -> None:
    workload = bench.workload("small")

    def push(program: list[object]) -> float:
        with sites.serving(bench, "primary", program) as site:
            bench.settle(workload.folder)
            return seconds(site.push, workload)

    programs: dict[str, list[object]] = {"with": [GEOBLOB], "without": [sys.executable, "-m", __name__]}
    _compare(
        bench,
        "a push of the small workload",
        "s",
        bench.interleave({name: partial(push, it) for name, it in programs.items()}),
    )
    with ExitStack() as stack:
        both = {name: stack.enter_context(sites.serving(bench, "primary", it)) for name, it in programs.items()}
        rounds = [_puts_in_turn(both) for _ in bench.rounds]
    _compare(bench, "a single PUT of 4 KiB", "ms", {name: [each[name] for each in rounds] for name in programs})


def _puts_in_turn(both: dict[str, Site]) -> dict[str, float]:
    """The mean of each, so that what happens in the background counts too."""
    times: dict[str, list[float]] = {name: [] for name in both}
    for _ in range(_WRITES):
        for name, site in both.items():
            times[name].append(seconds(site.client.put, "upload", secrets.token_hex(8), os.urandom(4096)))
    return {name: 1000 * statistics.mean(each) for name, each in times.items()}


def _compare(bench: Bench, what: str, unit: str, times: dict[str, list[float]]) -> None:
    logged, plain = (bench.report(f"{what}, {name} events", unit, *runs) for name, runs in times.items())
    bench.report(f"{what}: what events add", "%", 100 * (logged / plain - 1), under=5)


if __name__ == "__main__":
    from geoblob.cli.main import main
    from primary_service.db import blobs

    plain = {False: blobs._ADD, True: blobs._ADD_VERIFIED}
    with patch.dict(blobs._CREATE, plain), patch("shared.db.events.of_blobs", lambda *_: {}):
        main()
