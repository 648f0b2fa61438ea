"""Finding and reading the user's files, for `push` and `adopt`."""

import errno
import fcntl
import hashlib
import os
import signal
import stat
import sys
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import NamedTuple

from shared.streams import CHUNK
from shared.units import from_microseconds
from shared.wire.errors import GeoblobError
from shared.wire.keys import join_key

Failed = Callable[[str, str | OSError], None]
"""Is told a path, and why it is left out."""
Excluded = Callable[[str], object]
"""Is asked about each key. That of a folder ends in a slash."""

CHANGED = "It changed while it was being read."


class FileTrouble(Exception):
    """One file cannot be read or written, or changed as it was read."""


class LocalFile(NamedTuple):
    path: str
    key: str
    size: int
    mtime_ns: int

    @property
    def modified_at(self) -> datetime:
        return from_microseconds(self.mtime_ns // 1000)

    def is_as_found(self, now: os.stat_result) -> bool:
        return (now.st_size, now.st_mtime_ns) == (self.size, self.mtime_ns)

    def is_being_written(self) -> bool:
        """Linux grants no read lease on a file that is open for writing. That tells only of one's own, on a disk."""
        if sys.platform != "linux":
            return False
        descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # the usual signal of a broken lease would be fatal
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:
            # NFS gives the same answer for want of a delegation, and there a device has no major number.
            return error.errno == errno.EAGAIN and os.major(os.fstat(descriptor).st_dev) != 0
        finally:
            os.close(descriptor)
        return False

    def chunks(self) -> Iterator[bytes]:
        """Ends normally only if the file stayed as the walk found it."""
        try:
            # Not blocking, in case a pipe has taken the file's place.
            descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                before = os.fstat(descriptor)
                left = self.size
                while left > 0 and (chunk := os.read(descriptor, min(CHUNK, left))):
                    left -= len(chunk)
                    yield chunk
                left = left or len(os.read(descriptor, 1))  # the size of a file in /proc says nothing
                after = os.fstat(descriptor)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise FileTrouble(f"{error.strerror}.") from error
        if left or not self.is_as_found(after) or after.st_ctime_ns != before.st_ctime_ns:
            raise FileTrouble(CHANGED)

    def sha256(self, read: Callable[[int], None] = lambda size: None) -> str:
        digest = hashlib.sha256()
        for chunk in self.chunks():
            digest.update(chunk)
            read(len(chunk))
        return digest.hexdigest()


def files_at(path: str, prefix: str, failed: Failed, excluded: Excluded | None = None) -> Iterator[LocalFile]:
    """In byte order of key, like a listing. Only `path` itself may be a symbolic link."""
    try:
        status = os.stat(path)
    except OSError as error:
        raise GeoblobError("unreadable_source", f"Cannot read {path}: {error.strerror}.") from None
    if stat.S_ISDIR(status.st_mode):
        return _walk(path, prefix, failed, excluded)
    if not stat.S_ISREG(status.st_mode):
        failed(path, _why_not(status))
        return iter(())
    name = os.path.basename(path)
    if excluded and excluded(join_key(prefix, name)):
        return iter(())
    key = prefix if prefix.rpartition("/")[2] == name else join_key(prefix, name)
    return iter([LocalFile(path, key, status.st_size, status.st_mtime_ns)])


def _walk(top: str, prefix: str, failed: Failed, excluded: Excluded | None) -> Iterator[LocalFile]:
    stack = [(os.path.join(top, ""), prefix, _names_in(top, failed))]
    while stack:
        folder, parent, names = stack[-1]
        for name in names:
            if excluded and excluded(f"{parent}/{name}" if parent else name):
                continue
            path = folder + name
            try:
                if name[-1] == "/":
                    stack.append((path, join_key(parent, name[:-1]), _names_in(path[:-1], failed)))
                    break
                key, status = join_key(parent, name), os.lstat(path)
            except GeoblobError as error:
                failed(path.rstrip("/"), error.detail)
            except OSError as error:
                failed(path, error)
            else:
                if stat.S_ISREG(status.st_mode):
                    yield LocalFile(path, key, status.st_size, status.st_mtime_ns)
                else:
                    failed(path, _why_not(status))
        else:
            stack.pop()


def _names_in(folder: str, failed: Failed) -> Iterator[str]:
    """A folder's name ends in a slash, so that it sorts as its keys do."""
    try:
        with os.scandir(folder) as entries:
            return iter(sorted(entry.name + "/" * entry.is_dir(follow_symlinks=False) for entry in entries))
    except OSError as error:
        failed(folder, error)
        return iter(())


def _why_not(status: os.stat_result) -> str:
    return "It is a symbolic link." if stat.S_ISLNK(status.st_mode) else "It is not a regular file."
