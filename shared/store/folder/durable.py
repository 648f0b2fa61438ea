"""The system calls that put files on stable storage."""

import ctypes
import os
import re
import sys
from collections.abc import Collection
from pathlib import Path

# From this many files on, one sync of the file system beats a sync of each, though it flushes other programs' data too.
SYNCFS_FROM = 32
# Before Linux 5.8 syncfs reports no failed write, and before 5.17 no failed commit of the journal.
_SYNCFS_KERNEL = (5, 17)
# By their numbers in statfs(2). Elsewhere, as on FUSE, syncfs may return without having reached the storage.
_SYNCFS_TYPES = {0xEF53: "ext4", 0x58465342: "xfs", 0x9123683E: "btrfs", 0x01021994: "tmpfs"}
_SYNC_FILE_RANGE_WRITE = 2
_libc = ctypes.CDLL(None, use_errno=True)


def sync_path(path: str | Path) -> None:
    """Sync a file's bytes, or a folder's entries."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def sync_descriptor(descriptor: int) -> None:
    if sys.platform == "darwin":
        import fcntl

        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # fsync stops at the drive's cache there
    else:
        os.fsync(descriptor)


def sync_files(paths: Collection[str], witness: int) -> None:
    """Sync these paths. `witness` was opened on their file system before the writes, so syncfs reports their errors."""
    if not syncs_at_once(len(paths), witness):
        for path in paths:
            sync_path(path)
    elif _libc.syncfs(witness) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def syncs_at_once(count: int, witness: int) -> bool:
    """Whether this many files get one syncfs: only where it is known to do all that an fsync of each would."""
    if sys.platform != "linux" or count < SYNCFS_FROM:
        return False
    kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    statfs = (ctypes.c_ulong * 32)()  # roomier than the struct, whose first field is the type
    return kernel >= _SYNCFS_KERNEL and _libc.fstatfs(witness, statfs) == 0 and statfs[0] in _SYNCFS_TYPES


def start_writing_out(descriptor: int) -> None:
    """Have the disk start on a file while more arrives. It is only a hint; the sync at the end counts."""
    if sys.platform == "linux":
        _libc.sync_file_range(descriptor, ctypes.c_int64(0), ctypes.c_int64(0), _SYNC_FILE_RANGE_WRITE)


def drop_from_cache(descriptor: int) -> None:
    """Have the next read come from the medium. After a failed write, the page cache holds bytes that it lacks."""
    if sys.platform == "linux":
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def make_folder(path: Path) -> None:
    """Make a folder and its parents, durably."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        try:
            sync_path(path.parent)
        except OSError:
            path.rmdir()  # else the next attempt would take it for durable
            raise
