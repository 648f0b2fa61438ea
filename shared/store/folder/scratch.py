"""Where unfinished files live. Everything here blocks.

Each process keeps its drafts in a folder that it holds a lock on, and locks a partial while it writes to it. The
system drops a dead process's locks and keeps a frozen one's, so what can be locked can be removed, at any age.
"""

import errno
import fcntl
import os
import re
import secrets
import shutil
import threading
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

_PARTIAL = "partial-"
# The folder may have been there before the store was, so nothing else in it is touched.
OURS = re.compile(r"drafts-[0-9a-f]{16}|partial-[0-9a-f-]{36}(\.[0-9]+)?")


def _lock(path: Path, flags: int) -> int | None:
    """A descriptor that holds the lock, unless someone else has it or has just taken the file away."""
    with suppress(BlockingIOError, FileNotFoundError), ExitStack() as unless_locked:
        unless_locked.callback(os.close, descriptor := os.open(path, flags, 0o666))
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(descriptor), path.stat()):
            unless_locked.pop_all()
            return descriptor
    return None


def _lock_folder(path: Path) -> int | None:
    """Lock a folder, or on NFS a file in it: NFS locks only what is open for writing, which a folder cannot be."""
    try:
        return _lock(path, os.O_RDONLY)
    except OSError as error:
        if error.errno != errno.EBADF:
            raise
    return _lock(path / "lock", os.O_RDWR | os.O_CREAT)


def _remove_folder(path: Path, lock: int) -> None:
    """Remove a locked folder, and close its lock. What cannot be removed is left to the next sweep."""
    shutil.rmtree(path, ignore_errors=True)
    os.close(lock)
    with suppress(OSError):
        path.rmdir()  # NFS keeps a removed file, under another name, until it is closed


class Scratch:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._own = self._new_name()
        self._held: int | None = None
        self._mutex = threading.Lock()

    def own_folder(self) -> Path:
        """This process's folder for drafts. It is made on demand, and again if the disk has been swapped."""
        with self._mutex:
            while self._held is None or not self._own.exists():
                self._let_go()
                self._own = self._new_name()  # a sweep may still be removing the last one
                self._folder.mkdir(exist_ok=True)
                self._own.mkdir(exist_ok=True)
                self._held = _lock_folder(self._own)
        return self._own

    def take_partial(self, name: str) -> tuple[Path, int | None]:
        path = self._folder / f"{_PARTIAL}{name}"
        return path, _lock(path, os.O_RDWR | os.O_CREAT)

    def sweep(self) -> list[str]:
        """Remove the folders of dead processes, and return the names of the files that have a partial."""
        names = list(filter(OURS.fullmatch, os.listdir(self._folder))) if self._folder.exists() else []
        self._remove_unlocked(name for name in names if not name.startswith(_PARTIAL) and name != self._own.name)
        return [name.removeprefix(_PARTIAL) for name in names if name.startswith(_PARTIAL)]

    def drop_partials(self, names: Iterable[str]) -> None:
        """Delete these partial downloads, unless a writer still has one locked."""
        self._remove_unlocked(f"{_PARTIAL}{name}" for name in names)

    def close(self) -> None:
        with self._mutex:
            if self._held is not None:
                _remove_folder(self._own, self._held)
                self._held = None

    def _new_name(self) -> Path:
        return self._folder / f"drafts-{secrets.token_hex(8)}"

    def _let_go(self) -> None:
        if self._held is not None:
            os.close(self._held)
            self._held = None

    def _remove_unlocked(self, names: Iterable[str]) -> None:
        for path in (self._folder / name for name in names):
            if path.is_dir():
                if (lock := _lock_folder(path)) is not None:
                    _remove_folder(path, lock)
            elif (lock := _lock(path, os.O_RDWR | os.O_NONBLOCK)) is not None:
                try:
                    path.unlink()
                finally:
                    os.close(lock)
