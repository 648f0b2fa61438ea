"""Finding and reading the user's files, for `push` and `adopt`."""

import errno
import fcntl
import hashlib
import os
import re
import signal
import stat
import sys
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from shared.site_files import refuse_site_files, site_files_among
from shared.streams import CHUNK
from shared.units import clamp_microseconds, from_microseconds
from shared.wire.errors import GeoblobError
from shared.wire.keys import check_key, join_key, name_as_key

Failed = Callable[[str, str | OSError], None]
"""Is told a path, and why it is left out."""
Excluded = Callable[[str], object]
"""Is asked about each key. That of a folder ends in a slash."""
LeftOut = Callable[[str, list[str]], None]
"""Is told a folder that holds a site's own files, and the keys that those would have had."""

CHANGED = "It changed while it was being read."

_REMOTE_FILE_SYSTEMS = {b"nfs", b"nfs4", b"cifs", b"smb3"}


class FileTrouble(Exception):
    """One file cannot be read or written, or changed as it was read."""


class LocalFile(NamedTuple):
    path: str
    key: str
    size: int
    mtime_ns: int
    known_sha256: str | None = None
    """Set once the file has been hashed, so that it is not read for that again."""

    @property
    def microseconds(self) -> int:
        """The modification time, as its blob has it."""
        return clamp_microseconds(self.mtime_ns // 1000)

    @property
    def modified_at(self) -> datetime:
        return from_microseconds(self.microseconds)

    def is_as_found(self, now: os.stat_result) -> bool:
        return (now.st_size, now.st_mtime_ns) == (self.size, self.mtime_ns)

    def is_being_written(self) -> bool:
        """Linux grants no read lease on a file that is open for writing. That tells only of one's own local files."""
        if sys.platform != "linux":
            return False
        descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # the usual signal of a broken lease would be fatal
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:
            # NFS and SMB give the same answer whenever their server has not delegated the file.
            return error.errno == errno.EAGAIN and _file_system_of(descriptor) not in _REMOTE_FILE_SYSTEMS
        finally:
            os.close(descriptor)
        return False

    def chunks(self) -> Iterator[bytes]:
        """The last one comes only if the file stayed as the walk found it. Otherwise it raises FileTrouble."""
        try:
            # Not blocking, in case a pipe has taken the file's place.
            descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                before = os.fstat(descriptor)
                left = self.size
                while (chunk := os.read(descriptor, min(CHUNK, left))) and (left := left - len(chunk)):
                    yield chunk
                left = left or len(os.read(descriptor, 1))  # the size of a file in /proc says nothing
                after = os.fstat(descriptor)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise FileTrouble(f"{error.strerror}.") from error
        if left or not self.is_as_found(after) or after.st_ctime_ns != before.st_ctime_ns:
            raise FileTrouble(CHANGED)
        if chunk:
            yield chunk

    def sha256(self, read: Callable[[int], None] = lambda size: None) -> str:
        if self.known_sha256:
            return self.known_sha256
        digest = hashlib.sha256()
        for chunk in self.chunks():
            digest.update(chunk)
            read(len(chunk))
        return digest.hexdigest()


def _file_system_of(descriptor: int) -> bytes:
    """The type of an open file's mount, such as `ext4`, on Linux."""
    [mount] = re.findall(rb"^mnt_id:\s*(\d+)", Path(f"/proc/self/fdinfo/{descriptor}").read_bytes(), re.MULTILINE)
    found = re.search(rb"^%s .*? - (\S+)" % mount, Path("/proc/self/mountinfo").read_bytes(), re.MULTILINE)
    return found[1] if found else b""


def files_at(
    path: str,
    prefix: str,
    failed: Failed,
    excluded: Excluded | None = None,
    left_out: LeftOut = lambda folder, keys: None,
) -> Iterator[LocalFile]:
    """The user's files, in byte order of key, like a listing. Only `path` itself may be a symbolic link."""
    try:
        status = os.stat(path)
    except OSError as error:
        raise GeoblobError("unreadable_source", f"Cannot read {path}: {error.strerror}.") from None
    refuse_site_files(path)
    if stat.S_ISDIR(status.st_mode):
        return _Walk(failed, excluded, left_out).files(path, prefix)
    if not stat.S_ISREG(status.st_mode):
        failed(path, _why_not(status))
        return iter(())
    name = name_as_key(os.path.basename(path))
    if excluded and excluded(join_key(prefix, name)):
        return iter(())
    key = prefix if prefix.rpartition("/")[2] == name else join_key(prefix, name)
    return iter([LocalFile(path, key, status.st_size, status.st_mtime_ns)])


class _Walk(NamedTuple):
    failed: Failed
    excluded: Excluded | None
    left_out: LeftOut

    def files(self, top: str, prefix: str) -> Iterator[LocalFile]:
        stack = [self._entries(top, prefix)]
        while stack:
            for key, path in stack[-1]:
                if self.excluded and self.excluded(key):
                    continue
                try:
                    if key[-1] == "/":
                        stack.append(self._entries(path, check_key(key[:-1])))
                        break
                    check_key(key)
                    status = os.lstat(path)
                except GeoblobError as error:
                    self.failed(path, error.detail)
                except OSError as error:
                    self.failed(path, error)
                else:
                    if stat.S_ISREG(status.st_mode):
                        yield LocalFile(path, key, status.st_size, status.st_mtime_ns)
                    else:
                        self.failed(path, _why_not(status))
            else:
                stack.pop()

    def _entries(self, folder: str, prefix: str) -> Iterator[tuple[str, str]]:
        """The key and path of each. A folder's key ends in a slash, so that it sorts as the keys inside it do."""
        try:
            with os.scandir(folder) as entries:
                is_folder = {entry.name: entry.is_dir(follow_symlinks=False) for entry in entries}
        except OSError as error:
            self.failed(folder, error)
            return
        key_start, path_start = prefix and f"{prefix}/", os.path.join(folder, "")
        if of_a_site := site_files_among(folder, is_folder):
            self.left_out(folder, [key_start + name_as_key(name) for name in of_a_site])
        # Text sorts as its UTF-8 does.
        yield from sorted(
            (key_start + name_as_key(name) + "/" * is_folder[name], path_start + name)
            for name in is_folder
            if name not in of_a_site
        )


def _why_not(status: os.stat_result) -> str:
    return "It is a symbolic link." if stat.S_ISLNK(status.st_mode) else "It is not a regular file."
