"""Writing blobs into a user's folder. A file appears only once it is whole and matches its SHA-256."""

import fcntl
import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

from geoblob.client.transfer import Transfer
from shared.files import FileTrouble
from shared.streams import CHUNK
from shared.units import to_microseconds
from shared.wire.blobs import Blob
from shared.wire.errors import GeoblobError
from shared.wire.keys import key_as_name

Listed = TypeVar("Listed", bound=Blob)
Read = Callable[[int], Iterable[bytes]]
"""Provides a blob's bytes from an offset on."""


class InTheWay(FileTrouble):
    """Something else stands where a file, or one of its folders, must go."""


class NoFileName(FileTrouble):
    """A key cannot be a path inside the target."""


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise GeoblobError("unwritable_target", f"Cannot make the folder {folder}: {error.strerror}.") from None


def with_clashes(blobs: Iterable[Listed]) -> Iterator[tuple[Listed, str | None]]:
    """Each blob of a listing, with why it cannot be a file: `x` and `x/y` are both keys, but cannot both be files."""
    leading: list[str] = []  # earlier keys that the current one starts with
    for blob in blobs:
        leading = [key for key in leading if blob.key.startswith(key)]
        if clash := next((key for key in leading if blob.key.startswith(f"{key}/")), None):
            yield blob, f"Its folder has the name of the blob {clash}."
        else:
            leading.append(blob.key)
            yield blob, None


def write_file(folder: Path, name: str, blob: Blob, read: Read, transfer: Transfer) -> bool:
    """Write a blob's file, and return False if it was right already. Raises OSError or FileTrouble."""
    target = place_for(folder, name)
    if holds(target, blob):
        with suppress(PermissionError):
            _set_time(target, blob)
        transfer.moved(blob.size)
        return False
    with _partial_for(target) as (path, file):
        with suppress(FileNotFoundError):
            if stat.S_ISREG(mode := target.lstat().st_mode):
                os.fchmod(file.fileno(), stat.S_IMODE(mode) & 0o777 | stat.S_IWUSR)
        # What an earlier run left may be of another version, and a transfer may be garbled, so there is a second try.
        if not any(_fill(file, blob, read, transfer) for _ in range(2)):
            raise FileTrouble("Its bytes do not match the blob's SHA-256.")
        file.flush()
        os.fsync(file.fileno())
        _set_time(path, blob)
        path.replace(target)
    return True


def stands_for_folder(blob: Blob) -> bool:
    """Whether it is one of the empty blobs, such as `logs/`, that S3 tools make for folders."""
    return blob.key.endswith("/") and not blob.size


def make_subfolder(folder: Path, name: str) -> None:
    """Make the folder that such a blob stands for."""
    place_for(folder, f"{name}.geoblob")


def place_for(folder: Path, name: str, *, make_folders: bool = True) -> Path:
    """The path of the file with this name, which is a key's end. It never leads out of the folder."""
    *parents, file_name = segments = key_as_name(name).split("/")
    if not {"", ".", ".."}.isdisjoint(segments) or "\0" in name:  # whatever a site holds, or takes for a key
        raise NoFileName("Its key has an empty, '.' or '..' segment, which could lead out of the target.")
    for parent in parents:
        folder /= parent
        if folder.is_symlink():
            raise InTheWay(f"{folder} is a symbolic link, which could lead out of the target.")
        if folder.exists() and not folder.is_dir():
            raise InTheWay(f"{folder} is in the way, and is not a folder.")
        if make_folders:
            folder.mkdir(exist_ok=True)
    if (target := folder / file_name).exists() and not target.is_file():
        raise InTheWay(f"{target} is in the way, and is not a regular file.")
    return target


def holds(target: Path, blob: Blob) -> bool:
    with suppress(OSError):
        if stat.S_ISREG((status := target.lstat()).st_mode) and status.st_size == blob.size:
            with target.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest() == blob.sha256
    return False


@contextmanager
def _partial_for(target: Path) -> Iterator[tuple[Path, BinaryIO]]:
    """A large one outlives an interruption, and the next run finds it by its name."""
    path = target.with_name(f".geoblob-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}.part")
    with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666), "r+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_ours = os.path.samestat(status := os.fstat(file.fileno()), path.lstat()) and status.st_nlink == 1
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


def _set_time(path: Path, blob: Blob) -> None:
    if blob.modified_at:
        os.utime(path, ns=(to_microseconds(blob.modified_at) * 1000,) * 2)
