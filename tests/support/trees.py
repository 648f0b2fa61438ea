"""Trees with everything that `rsync -aH` keeps, and rsync as the judge of their copies."""

import os
import stat
import subprocess
from pathlib import Path

from tests.support.machine import program, write_tree

IS_ROOT = os.geteuid() == 0
NOBODY = 65534


def differences(source, copy, *flags):
    command = [program("rsync"), "-aHnci", "--delete", *flags, f"{source}/", f"{copy}/"]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=True).stdout.splitlines()


def mode_of(path):
    return stat.S_IMODE(os.lstat(path).st_mode)


def varied_tree(top):
    write_tree(top, {"bin/run": b"#!/bin/sh", "bin/setuid": b"1", "secret": b"2", "lib/a.txt": b"3", "#first": b""})
    (top / "empty/inside").mkdir(parents=True)
    for name, target in {"lib64": "lib", "bin/python": "/usr/bin/python3", "dangling": b"no\xffwhere"}.items():
        os.symlink(target, top / name)
    for name, original in {"lib/b.txt": "lib/a.txt", "z": "lib/a.txt", "bin/python3": "bin/python"}.items():
        os.link(top / original, top / name, follow_symlinks=False)
    os.mkfifo(top / "pipe")
    if IS_ROOT:
        for name, owner in {"secret": (NOBODY, NOBODY), "dangling": (12345, 54321), "empty": (0, NOBODY)}.items():
            os.lchown(top / name, *owner)
    for name, mode in {"bin/run": 0o755, "bin/setuid": 0o4755, "secret": 0o600, "empty": 0o2750, "": 0o751}.items():
        (top / name).chmod(mode)
    for number, path in enumerate([top, *sorted(top.rglob("*"))]):
        os.utime(path, (0, 1_000_000_000 + number * 100), follow_symlinks=False)
    return top


def snapshot(top):
    """All that a write could change."""
    paths = [Path(folder, name) for folder, *names in os.walk(top) for name in (".", *names[1])]
    return {path: (*(status := path.lstat())[:7], status.st_mtime_ns) for path in paths}
