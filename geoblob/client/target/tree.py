"""Making blobs into files, folders and links.

Regular files may be written by many threads. All else `comes_last`, one at a time: so no link appears between the
check of a path and its use, and a folder gets its time and mode once nothing more is written into it.
"""

import hashlib
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from geoblob.client.chunks import digest_of
from geoblob.client.target.places import InTheWay, NoFileName, folder_for, place_for, stands_for_folder
from geoblob.client.target.properties import Properties
from geoblob.client.target.regular import WRONG_BYTES, Read, draft_of, write_file
from geoblob.client.transfer import Transfer
from shared.files import FileTrouble
from shared.units import CHUNK
from shared.walk import KINDS, needs_archive
from shared.wire.blobs import Blob
from shared.wire.files import Kind

Listed = TypeVar("Listed", bound=Blob)
NameOf = Callable[[Blob, str], str | None]
"""Given a blob and another key of its type, the name that this key has in the target, if any."""

_LONGEST_LINK = 4095


class Tree:
    """Its methods raise OSError or FileTrouble for a blob that cannot be written."""

    def __init__(self, top: Path, transfer: Transfer, archive: bool, name_of: NameOf = lambda blob, key: None) -> None:
        self.top, self._transfer, self._archive, self._name_of = top.resolve(), transfer, archive, name_of
        self._linked: dict[tuple[str, str, str], str] = {}
        """For each file with several links, a name at which it is in place."""

    def comes_last(self, blob: Blob) -> bool:
        if stands_for_folder(blob):
            return True
        properties = self._properties(blob)
        return properties.kind != Kind.FILE or properties.same_as is not None

    def is_regular(self, blob: Blob) -> bool:
        return not stands_for_folder(blob) and self._properties(blob).kind == Kind.FILE

    def is_symlink(self, blob: Blob) -> bool:
        return self._archive and not stands_for_folder(blob) and self._properties(blob).kind == Kind.SYMLINK

    def prepare(self, blob: Blob, name: str) -> None:
        """Check the name of a blob that comes last. A folder is made, open to this user and else as it will be."""
        with suppress(InTheWay):  # it may be deleted by then
            if not stands_for_folder(blob):
                self._place(name)
            elif (folder := folder_for(self.top, name)) and (mode := self._folder_properties(blob).mode) is not None:
                with suppress(PermissionError):
                    if stat.S_IMODE(folder.stat().st_mode) != mode | stat.S_IRWXU:
                        folder.chmod(mode | stat.S_IRWXU)

    def holds(self, blob: Blob, name: str) -> bool:
        """Whether the blob's content is at its name. It changes nothing."""
        if stands_for_folder(blob):
            return folder_for(self.top, name, make=False).is_dir()
        return _holds(self._place(name, make_folders=False), blob, self._properties(blob).kind)

    def keep(self, blob: Blob, name: str) -> bool:
        """If a file has the blob's content already, give it the blob's properties, and return True."""
        path, properties = self._place(name), self._properties(blob)
        if not _holds(path, blob, properties.kind):
            return False
        if not properties.fit(status := path.lstat()):
            if status.st_nlink > 1:  # a change would reach its other names, which may be outside the target
                self._replace(path, blob, properties, partial(_read_local, path))
                return True
            with suppress(PermissionError):
                properties.apply(path)
        self._transfer.moved(blob.size)
        return True

    def write(self, blob: Blob, name: str, read: Read) -> bool:
        """Put the blob at its name, and return False if its content was there already."""
        if stands_for_folder(blob):
            if not (properties := self._folder_properties(blob)).fit((folder := folder_for(self.top, name)).stat()):
                properties.apply(folder)
            return False
        properties = self._properties(blob)
        if properties.same_as and (first := self._first_link(blob, properties)):
            return _link(first, self._place(name))
        if was_written := not self.keep(blob, name):
            self._replace(self._place(name), blob, properties, read)
        if properties.same_as:
            self._linked[blob.type, properties.same_as, blob.sha256] = name
        return was_written

    def write_anew(self, blob: Blob, name: str, read: Read) -> None:
        """Like `write`, for a regular file that `keep` has refused."""
        self._replace(self._place(name), blob, self._properties(blob), read)

    def _place(self, name: str, *, make_folders: bool = True) -> Path:
        return place_for(self.top, name, make_folders=make_folders, over_any_file=self._archive)

    def _properties(self, blob: Blob) -> Properties:
        properties = Properties.of(blob, archive=self._archive)
        if properties.kind == Kind.FOLDER:
            raise NoFileName("It is marked as a folder, but has content or no slash at its end.")
        if properties.kind != Kind.FILE and not self._archive:
            raise FileTrouble(needs_archive(properties.kind))
        if properties.kind != Kind.FILE and blob.size > (_LONGEST_LINK if properties.kind == Kind.SYMLINK else 0):
            raise FileTrouble(f"It is marked as a {properties.kind}, but is too large for one.")
        return properties

    def _folder_properties(self, blob: Blob) -> Properties:
        if self._archive and (properties := Properties.of(blob, archive=True)).kind == Kind.FOLDER:
            return properties
        return Properties(Kind.FOLDER, None)

    def _first_link(self, blob: Blob, properties: Properties) -> Path | None:
        """A file in the target that this blob is a hard link of. The site's word counts only if the two are alike."""
        assert properties.same_as
        is_known = (group := (blob.type, properties.same_as, blob.sha256)) in self._linked
        if (name := self._linked.get(group) or self._name_of(blob, properties.same_as)) is None:
            return None
        with suppress(OSError, FileTrouble):
            status = (path := self._place(name, make_folders=False)).lstat()
            is_alike = KINDS.get(stat.S_IFMT(status.st_mode)) == properties.kind and properties.are_like(status)
            if is_alike and (is_known or _holds(path, blob, properties.kind)):
                self._linked[group] = name
                return path
        return None

    def _replace(self, path: Path, blob: Blob, properties: Properties, read: Read) -> None:
        if properties.kind == Kind.FILE:
            return write_file(path, blob, properties, read, self._transfer)
        content = b"".join(read(0))
        if hashlib.sha256(content).hexdigest() != blob.sha256:
            raise FileTrouble(WRONG_BYTES)
        if b"\0" in content:
            raise FileTrouble("It is marked as a symbolic link, but holds no path.")
        with _replacing(path) as draft:
            if properties.kind == Kind.SYMLINK:
                os.symlink(content, draft)
            else:
                os.mknod(draft, stat.S_IFIFO if properties.kind == Kind.FIFO else stat.S_IFSOCK)
            properties.apply(draft)
        return self._transfer.moved(blob.size)


def in_last_order(named: Sequence[tuple[Listed, str]]) -> list[tuple[Listed, str]]:
    """Of blobs that come last, the links in the order given, and then the folders, each before its parent."""
    folders = sorted((each for each in named if stands_for_folder(each[0])), key=lambda each: each[1], reverse=True)
    return [*(each for each in named if not stands_for_folder(each[0])), *folders]


def _holds(path: Path, blob: Blob, kind: Kind) -> bool:
    with suppress(OSError):
        if KINDS.get(stat.S_IFMT((status := path.lstat()).st_mode)) == kind and status.st_size == blob.size:
            return digest_of("sha256", _read_local(path, 0) if blob.size else ()) == blob.sha256
    return False


def _read_local(path: Path, start: int) -> Iterator[bytes]:
    if path.is_symlink():
        yield os.fsencode(os.readlink(path))
    elif path.is_file():
        with path.open("rb", buffering=0) as file:
            file.seek(start)
            yield from iter(partial(file.read, CHUNK), b"")


def _link(first: Path, path: Path) -> bool:
    """Make a hard link, and return whether its name is new."""
    with suppress(FileNotFoundError):
        if os.path.samestat(first.lstat(), path.lstat()):
            return False
    is_new = not os.path.lexists(path)
    with _replacing(path) as draft:
        os.link(first, draft, follow_symlinks=False)
    return is_new


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A free name, at which to make what then takes the place of `path`."""
    (draft := draft_of(path)).unlink(missing_ok=True)
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
