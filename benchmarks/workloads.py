"""Folders of random bytes. Their names and sizes are the same in every run."""

import hashlib
import math
import os
from dataclasses import dataclass
from pathlib import Path
from random import Random
from statistics import NormalDist

KIB, MIB, GIB = 2**10, 2**20, 2**30
_FILES_PER_FOLDER = 200


def _log_normal(count: int, median: int, sigma: float, least: int, most: int) -> list[int]:
    quantiles = (NormalDist(0, sigma).inv_cdf((index + 0.5) / count) for index in range(count))
    sizes = [min(max(int(median * math.exp(spread)), least), most) for spread in quantiles]
    Random(0).shuffle(sizes)
    return sizes


SIZES = {
    "small": [4 * KIB] * 20_000,
    "mixed": _log_normal(2000, 80 * KIB, 2.05, KIB, 20 * MIB),
    "large": [512 * MIB] * 4,
    "many": [4 * KIB] * 200_000,
    "gibibyte": [GIB],
    "huge": [4 * GIB],
}


@dataclass(frozen=True)
class Workload:
    name: str
    folder: Path
    manifest: Path
    """In the format of `sha256sum`."""

    @property
    def count(self) -> int:
        return len(SIZES[self.name])

    @property
    def bytes(self) -> int:
        return sum(SIZES[self.name])

    def check_copy(self, folder: Path) -> None:
        """So that no contender is timed for a job that it did not do."""
        sizes = [path.stat().st_size for path in folder.rglob("*") if path.is_file()]
        assert (len(sizes), sum(sizes)) == (self.count, self.bytes), f"{folder} is not a whole copy"


def prepare(name: str, home: Path) -> Workload:
    workload = Workload(name, home / name, home / f"{name}.sha256")
    if not workload.manifest.exists():
        paths = (f"{index // _FILES_PER_FOLDER:04}/{index:06}" for index in range(workload.count))
        lines = [
            f"{_write(workload.folder / path, size)}  {path}\n" for path, size in zip(paths, SIZES[name], strict=True)
        ]
        workload.manifest.write_text("".join(lines))
    return workload


def _write(path: Path, size: int) -> str:
    digest = hashlib.sha256()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for start in range(0, size, MIB):
            file.write(chunk := os.urandom(min(MIB, size - start)))
            digest.update(chunk)
    return digest.hexdigest()
