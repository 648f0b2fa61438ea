"""Writing a regular file. It appears only once it is whole and matches its SHA-256."""

import fcntl
import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from geoblob.client.target.properties import Properties
from geoblob.client.transfer import Transfer
from shared.files import FileTrouble
from shared.units import CHUNK
from shared.wire.blobs import Blob

Read = Callable[[int], Iterable[bytes]]
"""Provides a blob's bytes from an offset on."""

WRONG_BYTES = "Its bytes do not match the blob's SHA-256."


def write_file(target: Path, blob: Blob, properties: Properties, read: Read, transfer: Transfer) -> None:
    """Write the blob to `target`. If it records no mode, the file has that of the one that it replaces."""
    with _partial_for(target, private=properties.mode is not None) as (path, file):
        with suppress(FileNotFoundError):
            if properties.mode is None and stat.S_ISREG(mode := target.lstat().st_mode):
                os.fchmod(file.fileno(), stat.S_IMODE(mode) & 0o777 | stat.S_IWUSR)
        # What an earlier run left may be of another version, and a transfer may be garbled, so there is a second try.
        if not any(_fill(file, blob, read, transfer) for _ in range(2)):
            raise FileTrouble(WRONG_BYTES)
        file.flush()
        os.fsync(file.fileno())
        properties.apply(path)
        path.replace(target)


def draft_of(target: Path) -> Path:
    return target.with_name(f".geoblob-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}.part")


@contextmanager
def _partial_for(target: Path, *, private: bool) -> Iterator[tuple[Path, BinaryIO]]:
    """Open and lock the target's draft. A large one outlives an interruption, and the next run continues it."""
    path, flags = draft_of(target), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
    with open(os.open(path, flags, 0o600 if private else 0o666), "r+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_ours = os.path.samestat(status := os.fstat(file.fileno()), path.lstat()) and status.st_nlink == 1
            is_ours &= stat.S_ISREG(status.st_mode)
        except (BlockingIOError, FileNotFoundError):
            is_ours = False
        if not is_ours:
            raise FileTrouble(f"Something else is using {path}.")
        try:
            yield path, file
        except BaseException as error:
            if isinstance(error, OSError | FileTrouble) or file.tell() < CHUNK:
                path.unlink(missing_ok=True)
            raise


def _fill(file: BinaryIO, blob: Blob, read: Read, transfer: Transfer) -> bool:
    """Complete the file. If it is wrong then, empty it and return False."""
    digest = hashlib.sha256()
    while chunk := file.read(CHUNK):
        digest.update(chunk)
        transfer.moved(len(chunk))
    for chunk in read(file.tell()) if file.tell() < blob.size else ():
        digest.update(chunk)
        file.write(chunk)
        transfer.moved(len(chunk))
    if not (is_right := digest.hexdigest() == blob.sha256):
        file.truncate(file.seek(0))
    return is_right
