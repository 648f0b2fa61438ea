"""`push --watch` on 200,000 files: how soon a saved file is verified at the secondary, and what an idle watch costs."""

import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks import sites
from benchmarks.bench import Bench
from benchmarks.processes import environment, peak_memory, run, seconds, wait_until
from benchmarks.sites import GEOBLOB, Site
from geoblob import GeoblobError
from geoblob.client import WALK_EVERY

_SAVES = 20
_IDLE = 20


def measure(bench: Bench) -> None:
    workload = bench.workload("many")
    with (
        bench.scratch() as folder,
        sites.primary(bench, workload) as primary,
        sites.secondary(bench, primary) as secondary,
    ):
        run("cp", "-a", workload.folder, source := folder / "source")
        bench.settle()
        for situation, flags in (("", ()), (", while it walks without a pause", ("--walk-every", "1ms"))):
            command = [str(GEOBLOB), "push", "--watch", "--delete", str(source), "upload", *flags]
            with subprocess.Popen(command, env=environment() | primary.variables, stdout=subprocess.PIPE) as watch:
                try:
                    assert watch.stdout and watch.stdout.readline().startswith(b"Pushed")
                    if not flags:
                        _idle(bench, psutil.Process(watch.pid))
                    delays = [seconds(_save, source, f"{number:04}/saved", secondary) for number in range(_SAVES)]
                    bench.report(f"saved to verified{situation}: median", "s", sorted(delays)[_SAVES // 2])
                    bench.report(f"saved to verified{situation}: longest", "s", max(delays), under=2)
                    bench.note_memory("watch", peak_memory(watch.pid))
                finally:
                    watch.terminate()


def _idle(bench: Bench, watch: psutil.Process) -> None:
    """The first push has found nothing to send, so it has cost what a periodic walk does, and the start."""
    walk = sum(watch.cpu_times()[:2])
    time.sleep(_IDLE)
    waiting = sum(watch.cpu_times()[:2]) - walk
    bench.report("share of a core when idle, with its walks", "%", 100 * (waiting / _IDLE + walk / WALK_EVERY), under=2)


def _save(source: Path, name: str, secondary: Site) -> None:
    (source / name).write_bytes(content := os.urandom(4096))

    def is_verified() -> bool:
        with suppress(GeoblobError):
            return secondary.client.get("upload", name, local=True) == content and bool(
                secondary.client.checksum("upload", name).verified_at
            )
        return False

    wait_until(is_verified, every=0.02)
