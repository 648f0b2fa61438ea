"""Ports, programs and commands."""

import itertools
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.forking import Forked

ROOT = Path(__file__).parents[2]
GEOBLOB = str(Path(sys.executable).with_name("geoblob"))

# Below the ephemeral range, so that a stopped site's port is still free when it restarts. One range a process.
_worker = os.environ.get("PYTEST_XDIST_WORKER", "").removeprefix("gw")
_range = (os.getppid() * 4 + int(_worker) if _worker else os.getpid()) % 40
_ports = itertools.cycle(range(first := 12_000 + _range * 500, first + 500))


def free_port():
    for port in itertools.islice(_ports, 500):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
                return port
            except OSError:
                continue
    raise RuntimeError("no free port")


@contextmanager
def folder_in_memory():
    """If there is room. Making and dropping hundreds of databases is most of what a disk would have to do."""
    roomy = os.access("/dev/shm", os.W_OK) and shutil.disk_usage("/dev/shm").free > 2**32
    with tempfile.TemporaryDirectory(prefix="geoblob-tests-", dir="/dev/shm" if roomy else None) as name:
        yield Path(name)


def forget_own_settings():
    """Those of whoever runs this could aim it at a real site, database or bucket."""
    for name in [name for name in os.environ if name.startswith(("GEOBLOB_", "AWS_"))]:
        del os.environ[name]


def program(*names):
    """The first of these programs that is installed. Only outside CI may a test skip for want of one."""
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")


def geoblob(*arguments, env=None, input=None, sabotage=None):
    """`input` is a file. `sabotage` is a picklable function, which runs in the command's process before it starts."""
    with tempfile.TemporaryDirectory() as folder:
        out, err = Path(folder, "out"), Path(folder, "err")
        process = Forked(list(map(str, arguments)), os.environ | (env or {}), out, sabotage, err, input)
        try:
            status = process.wait(120)
            return subprocess.CompletedProcess(arguments, status, os.fsdecode(out.read_bytes()), err.read_text())
        finally:
            process.kill()


def assert_one_line_error(result, *words, status=1):
    assert result.returncode == status, result.stderr
    assert len(result.stderr.splitlines()) == 1, result.stderr
    for word in words:
        assert word in result.stderr


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def write_tree(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def descendants(pid):
    table = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True, check=True).stdout
    pairs = [tuple(map(int, line.split())) for line in table.splitlines()]
    found = [pid]
    for parent in found:
        found += [child for child, of in pairs if of == parent]
    return found[1:]


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")
