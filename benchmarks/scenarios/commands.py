"""How long a command takes that has next to nothing to do."""

from benchmarks import sites
from benchmarks.bench import Bench
from benchmarks.processes import run, seconds
from benchmarks.sites import GEOBLOB


def measure(bench: Bench) -> None:
    with sites.primary(bench) as primary:
        for words in ("--version", "ls upload", "status", "--help"):
            times = [seconds(run, GEOBLOB, *words.split(), **primary.variables) for _ in range(9)]
            bench.report(f"geoblob {words}", "s", *times, under=0.25)
