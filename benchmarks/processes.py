"""Starting, timing and waiting for programs."""

import os
import re
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from geoblob.host import children

TIMEOUT = 1200


def environment() -> dict[str, str]:
    """Without the caller's settings, which could aim a contender at something real or away from its defaults."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("GEOBLOB_", "RCLONE_", "AWS_"))}


def program(name: str) -> str:
    if not (path := shutil.which(name)):
        raise SystemExit(f"Error: the benchmark needs {name}; docs/performance.md says which build.")
    return path


def run(*command: object, **variables: str) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment() | variables)
    if done.returncode:
        raise RuntimeError(f"{command} failed: {done.stdout}{done.stderr}")
    return done.stdout


def wait_until(condition: Callable[[], object], every: float = 0.05) -> None:
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting for {condition}")
        time.sleep(every)


def seconds(action: Callable[..., object], *arguments: Any, **options: Any) -> float:
    started = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - started


def peak_memory(pid: int) -> int:
    """In bytes; 0 for a process that has ended."""
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(peak[1]) * 1024 if peak else 0


@contextmanager
def server(command: Sequence[object], port: int, log: Path, **variables: str) -> Iterator[subprocess.Popen[bytes]]:
    def listening() -> bool:
        if process.poll() is not None:
            raise RuntimeError(f"{command[0]} ended: {log.read_text()}")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with log.open("ab") as output:
        options: dict[str, Any] = {"stdout": output, "stderr": output, "env": environment() | variables}
        process = children.spawn(list(map(str, command)), signal.SIGTERM, **options)
    try:
        wait_until(listening)
        yield process
    finally:
        process.send_signal(signal.SIGCONT)
        children.stop(process, signal.SIGTERM)


def run_for_peak_memory(*command: object, **variables: str) -> int:
    """Run a command, and return its peak in bytes. It polls, as `wait` would include this process's own peak."""
    peak = 0
    with subprocess.Popen(list(map(str, command)), env=environment() | variables, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            time.sleep(0.05)
            peak = max(peak, peak_memory(process.pid))
    assert process.returncode == 0, command
    return peak
