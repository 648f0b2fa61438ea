"""A clone with Git LFS objects, beside git-lfs's own transfer from a folder."""

import os
from functools import partial
from pathlib import Path

from benchmarks import sites
from benchmarks.bench import Bench
from benchmarks.processes import program, run, seconds
from benchmarks.workloads import KIB, MIB

_SIZES = [4 * KIB] * 2000 + [128 * MIB] * 8


def measure(bench: Bench) -> None:
    program("git-lfs")
    with bench.scratch() as home, sites.primary(bench) as primary:
        origin = _repository(home)
        served = f"lfs.url=http://any:{sites.TOKEN}@127.0.0.1:{primary.port}/lfs/benchmark"
        _git(home, "-C", home / "source", "-c", served, "lfs", "push", "--all", "origin")
        primary.client.wait_until_verified()

        def clone(objects: Path, *options: str) -> float:
            with bench.scratch() as target:
                bench.settle(objects)
                taken = seconds(_git, home, *options, "clone", origin.as_uri(), target)
                assert sorted(path.stat().st_size for path in target.glob("*.bin")) == _SIZES
                return taken

        contenders = {"geoblob": partial(clone, primary.store, "-c", served), "file://": partial(clone, origin)}
        ours, theirs = (
            bench.report(f"a clone from {name}", "s", *runs) for name, runs in bench.interleave(contenders).items()
        )
        bench.report("geoblob / file://", "x", ours / theirs, under=1.5)


def _repository(home: Path) -> Path:
    """Returns a bare one that has the objects too."""
    source, origin = home / "source", home / "origin.git"
    for setting, value in {"user.name": "benchmark", "user.email": "benchmark@example.com"}.items():
        _git(home, "config", "--global", setting, value)
    _git(home, "lfs", "install", "--skip-repo")
    _git(home, "init", "--bare", origin)
    _git(home, "clone", origin.as_uri(), source)
    for number, size in enumerate(_SIZES):
        (source / f"{number}.bin").write_bytes(os.urandom(size))
    for command in (("lfs", "track", "*.bin"), ("add", "--all"), ("commit", "--message", "All"), ("push",)):
        _git(home, "-C", source, *command)
    return origin


def _git(home: Path, *arguments: str | Path) -> None:
    run(program("git"), *arguments, HOME=str(home), GIT_CONFIG_NOSYSTEM="1", GIT_TERMINAL_PROMPT="0")
