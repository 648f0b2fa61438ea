"""rsync and rclone, each pulling a workload from its own server."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.processes import program, run, server
from benchmarks.workloads import Workload
from geoblob.host.ports import free_port

# The fastest of the combinations that docs/performance.md lists.
_RCLONE_FLAGS = {
    "small": "--transfers 16 --http-no-head --inplace --no-check-dest",
    "mixed": "--transfers 8 --http-no-head --inplace --no-check-dest --buffer-size 0",
    "large": "--transfers 4 --http-no-head --inplace --no-check-dest",
}


@dataclass(frozen=True)
class Rsync:
    url: str

    def update(self, target: Path) -> None:
        run("rsync", "-a", self.url, f"{target}/")

    def copy(self, target: Path) -> None:
        self.update(target)
        run("sync", "-f", target)

    def verify(self, target: Path) -> None:
        differences = run("rsync", "-anc", "--itemize-changes", self.url, f"{target}/")
        assert ">f" not in differences, differences


@dataclass(frozen=True)
class Rclone:
    url: str
    workload: Workload
    is_far: bool = False

    def copy(self, target: Path) -> None:
        flags = _RCLONE_FLAGS[self.workload.name].split() + ["--transfers=128", "--checkers=32"] * self.is_far
        run("rclone", "--config=", "copy", "--http-url", self.url, *flags, ":http:", target)
        run("sync", "-f", target)

    def verify(self, target: Path) -> None:
        run("rclone", "--config=", "checksum", "sha256", self.workload.manifest, target)


@contextmanager
def rsync_daemon(workload: Workload, folder: Path) -> Iterator[Rsync]:
    port, config = free_port(), folder / "rsyncd.conf"
    as_root = "uid = 0\ngid = 0\n" if os.geteuid() == 0 else ""
    config.write_text(f"use chroot = no\nreverse lookup = no\n{as_root}[source]\npath = {workload.folder}\n")
    flags = ["--daemon", "--no-detach", f"--config={config}", "--address=127.0.0.1", f"--port={port}"]
    with server([program("rsync"), *flags, "--log-file=/dev/stderr"], port, folder / "rsync.log"):
        yield Rsync(f"rsync://127.0.0.1:{port}/source/")


@contextmanager
def rclone_server(workload: Workload, folder: Path) -> Iterator[Rclone]:
    port = free_port()
    command = [program("rclone"), "--config=", "serve", "http", workload.folder, f"--addr=127.0.0.1:{port}"]
    with server(command, port, folder / "rclone.log"):
        yield Rclone(f"http://127.0.0.1:{port}", workload)
