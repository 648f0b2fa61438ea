"""What every scenario works with: a folder, the workloads, and the figures so far."""

import mmap
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from benchmarks import workloads
from benchmarks.figures import Figure
from benchmarks.workloads import GIB, MIB


class Bench:
    def __init__(self, folder: Path, runs: int) -> None:
        self.rounds = range(runs)
        self.figures: list[Figure] = []
        self.peak_memory: dict[str, int] = {}
        self._folder = folder

    def workload(self, name: str) -> workloads.Workload:
        return workloads.prepare(name, self._folder / "workloads")

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            yield Path(folder)

    def settle(self, source: Path | None = None) -> None:
        """Every contender starts alike: nothing left to write out, its source in the page cache, and memory at hand."""
        os.sync()
        size = 0
        for path in source.rglob("*") if source else ():
            if path.is_file():
                with path.open("rb") as file:
                    while chunk := file.read(MIB):
                        size += len(chunk)
        # A virtual machine may give free memory back to its host, and whoever touches it next then waits for it.
        with mmap.mmap(-1, size + GIB, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE):
            pass

    def interleave(self, contenders: Mapping[str, Callable[[], float]]) -> dict[str, list[float]]:
        """Each contender once a round, and another one first in each round."""
        names = list(contenders)
        results: dict[str, list[float]] = {name: [] for name in names}
        for round in self.rounds:
            for name in names[round % len(names) :] + names[: round % len(names)]:
                results[name].append(contenders[name]())
        return results

    def report(
        self, name: str, unit: str, *runs: float, at_least: float | None = None, under: float | None = None
    ) -> float:
        """Record and print a figure, and return its median."""
        self.figures.append(figure := Figure(name=name, unit=unit, runs=list(runs), at_least=at_least, under=under))
        print(figure, flush=True)
        return figure.median

    def note_memory(self, role: str, size: int) -> None:
        self.peak_memory[role] = max(size, self.peak_memory.get(role, 0))
