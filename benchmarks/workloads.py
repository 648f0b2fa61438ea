"""Folders of random bytes, and one of logs. Their names and sizes are the same in every run."""

import builtins
import hashlib
import keyword
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from statistics import NormalDist

from shared.units import from_microseconds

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
    "some": _log_normal(250, 80 * KIB, 2.05, KIB, 20 * MIB),
    "logs": _log_normal(200, 80 * KIB, 2.05, KIB, 20 * MIB),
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
        content = partial(build_log, Random(0)) if name == "logs" else os.urandom
        lines = [
            f"{_write(workload.folder / path, size, content)}  {path}\n"
            for path, size in zip(paths, SIZES[name], strict=True)
        ]
        workload.manifest.write_text("".join(lines))
    return workload


def build_log(random: Random, size: int) -> bytes:
    """Lines as a CI job prints them: each with its time, and with names, figures and hashes that vary."""
    words = [word for word in (*keyword.kwlist, *dir(builtins), *dir(os)) if word.isalpha()]
    lines, length, clock = [], 0, random.randrange(10**11)
    while length < size:
        clock += int(random.expovariate(1 / 20_000))
        folder, name = (words[int(random.paretovariate(shape)) * 7 % len(words)].lower() for shape in (1, 0.3))
        text = random.choices(
            [
                f"gcc -O2 -Wall -Iinclude -Isrc/{folder} -c src/{folder}/{name}.c -o build/{folder}/{name}.o",
                f"tests/{folder}/test_{name}.py::test_{random.choice(words)} PASSED [{length * 100 // size:3}%]",
                f"src/{folder}/{name}.c:{random.randrange(900)}: warning: unused variable '{random.choice(words)}'",
                f"Downloading {name}-1.{random.randrange(30)}.tar.gz sha256:{random.randbytes(32).hex()}",
            ],
            [10, 10, 3, 1],
        )[0]
        lines.append(f"{from_microseconds(1_700_000_000_000_000 + clock):%Y-%m-%dT%H:%M:%S.%fZ} {text}\n")
        length += len(lines[-1])
    return "".join(lines).encode()[:size]


def _write(path: Path, size: int, content: Callable[[int], bytes]) -> str:
    digest = hashlib.sha256()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for start in range(0, size, MIB):
            file.write(chunk := content(min(MIB, size - start)))
            digest.update(chunk)
    return digest.hexdigest()
