"""Reading the user's files, for `push` and `adopt`."""

import errno
import fcntl
import hashlib
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from datetime import datetime
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

from shared.units import CHUNK, clamp_microseconds, from_microseconds
from shared.wire.blobs import guess_content_type
from shared.wire.files import FileInfo, Kind

Failed = Callable[[str, str | OSError], None]
"""Is told a path, and why it is left out."""

CHANGED = "It changed while it was being read."

_CONTENT_TYPES = {Kind.FOLDER: "application/x-directory", Kind.SYMLINK: "inode/symlink"}
_REMOTE_FILE_SYSTEMS = {b"nfs", b"nfs4", b"cifs", b"smb3"}


class FileTrouble(Exception):
    """One file cannot be read or written, or changed as it was read."""


class Likeness(Enum):
    SAME = auto()
    SAME_BYTES = auto()
    """By size and time. The mode or the owner differs."""
    SAME_SIZE = auto()
    """The time differs, so only reading the file can tell."""
    DIFFERENT = auto()


class LocalFile(NamedTuple):
    path: str
    key: str
    size: int
    mtime_ns: int
    info: FileInfo
    content: bytes | None = None
    """All of it, if it is in memory. A walk gives it for all but regular files: a link's target, or else nothing."""
    known_sha256: str | None = None
    """Set once the file has been hashed, so that it is not read for that again."""

    @property
    def microseconds(self) -> int:
        """The modification time, as its blob has it."""
        return clamp_microseconds(self.mtime_ns // 1000)

    @property
    def modified_at(self) -> datetime:
        return from_microseconds(self.microseconds)

    @property
    def content_type(self) -> str:
        return _CONTENT_TYPES.get(self.info.kind) or guess_content_type(self.key)

    def is_as_found(self, now: os.stat_result) -> bool:
        return (now.st_size, now.st_mtime_ns) == (self.size, self.mtime_ns)

    def compare(
        self, size: int, microseconds: int | None, sha256: str, info: dict[str, Any] | None, *, archive: bool
    ) -> Likeness:
        """What a blob's description tells of it beside this file. Without `archive`, its `info` may say more."""
        mine, info = self.info.stored, info or {}
        if size != self.size or info.get("kind") != mine.get("kind"):
            return Likeness.DIFFERENT
        if self.content is not None and self.sha256() != sha256:
            return Likeness.DIFFERENT
        if microseconds != self.microseconds:
            return Likeness.SAME_SIZE
        return Likeness.SAME if info == mine or (not archive and info.items() >= mine.items()) else Likeness.SAME_BYTES

    def is_being_written(self) -> bool:
        """Whether a program has the file open for writing, as far as that can be told.

        Linux grants no read lease on such a file. That tells only of one's own local files.
        """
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
        """The file's bytes. If it did not stay as the walk found it, this raises FileTrouble before the last chunk."""
        if self.content is not None:
            yield from filter(None, [self.content])
            return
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
