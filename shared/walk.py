"""Finding the user's files, for `push` and `adopt`. Only the top of a walk may be reached through a symbolic link."""

import grp
import heapq
import os
import pwd
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from shared.files import Failed, LocalFile
from shared.site_files import is_site_file, refuse_site_files, site_files_among
from shared.wire.errors import GeoblobError
from shared.wire.files import TOP_OF_TYPE, FileInfo, Kind
from shared.wire.keys import check_any_key, check_key, join_key, key_as_name, name_as_key

Excluded = Callable[[str], object]
"""Is asked about each key. That of a folder ends in a slash."""
LeftOut = Callable[[str, list[str]], None]
"""Is told a folder that holds a site's own files, and the keys that those would have had."""

KINDS = {
    stat.S_IFREG: Kind.FILE,
    stat.S_IFDIR: Kind.FOLDER,
    stat.S_IFLNK: Kind.SYMLINK,
    stat.S_IFIFO: Kind.FIFO,
    stat.S_IFSOCK: Kind.SOCKET,
}
SET_ID = stat.S_ISUID | stat.S_ISGID


@dataclass
class Walk:
    """It gives files in byte order of key, like a listing. With `archive`, folders and links are files too."""

    top: str
    prefix: str
    failed: Failed
    archive: bool = False
    excluded: Excluded | None = None
    left_out: LeftOut = lambda folder, keys: None
    entering: Callable[[str], None] = lambda folder: None
    """Is told each folder, before that is read."""
    is_moving: bool = False
    """Files are removed as the walk goes on, so a last link may be a later name."""
    first_names: dict[tuple[int, int], str] = field(default_factory=dict)
    """By device and inode, the key at which each file with several links was first found."""

    @property
    def top_key(self) -> str:
        return f"{self.prefix}/" if self.prefix else TOP_OF_TYPE

    def key_of(self, path: str) -> str:
        """The key of a path that this walk has given. It has no last slash, even for a folder."""
        name = name_as_key(path[len(self.top) :]).strip("/")
        return "/".join(filter(None, (self.prefix, name)))

    def path_of(self, key: str) -> str:
        name = "" if key == self.top_key else key[len(self.prefix) :].strip("/")
        return os.path.join(self.top, key_as_name(name))

    def everything(self) -> Iterator[LocalFile]:
        try:
            status = os.stat(self.top)
        except OSError as error:
            raise GeoblobError("unreadable_source", f"Cannot read {self.top}: {error.strerror}.") from None
        refuse_site_files(self.top)
        if stat.S_ISDIR(status.st_mode):
            inside = self._files(self._entries(self.top, self.prefix))
            if not self.archive:
                return inside
            itself = self._described(self.top, self.top_key, status)
            return heapq.merge(itself, inside, key=lambda file: file.key)
        name = name_as_key(os.path.basename(self.top))
        if self.excluded and self.excluded(join_key(self.prefix, name)):
            return iter(())
        key = self.prefix if self.prefix.rpartition("/")[2] == name else join_key(self.prefix, name)
        return self._described(self.top, key, status)

    def only(self, key: str, *, recursive: bool = False) -> Iterator[LocalFile]:
        """What `everything` would give for this key, and with `recursive` for the keys under it."""
        path = self.path_of(key)
        try:
            if key == self.top_key:
                return self._described(path, key, os.stat(path)) if self.archive else iter(())
            if self._is_reached(path) and stat.S_ISDIR(os.lstat(path).st_mode) == key.endswith("/"):
                return self._files([(key, path)], recursive=recursive)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            self.failed(path, error)
        return iter(())

    def _is_reached(self, path: str) -> bool:
        """Whether a walk from the top would come here: through no link, and through none of a site's files."""
        folder = os.path.dirname(path)
        is_top = len(folder) <= len(self.top)
        if not is_top and not (self._is_reached(folder) and not os.path.islink(folder)):
            return False
        if is_a_sites := is_site_file(path):
            self.left_out(folder, [self.key_of(path)])
        return not is_a_sites

    def _files(self, entries: Iterable[tuple[str, str]], *, recursive: bool = True) -> Iterator[LocalFile]:
        stack = [iter(entries)]
        while stack:
            for key, path in stack[-1]:
                if self.excluded and self.excluded(key):
                    continue
                try:
                    if key[-1] != "/":
                        yield from self._described(path, check_key(key), os.lstat(path))
                        continue
                    check_key(key[:-1])
                    if self.archive and key != self.top_key:
                        yield from self._described(path, check_any_key(key), os.lstat(path))
                    if recursive:
                        stack.append(self._entries(path, key[:-1]))
                        break
                except GeoblobError as error:
                    self.failed(path, error.detail)
                except OSError as error:
                    self.failed(path, error)
            else:
                stack.pop()

    def _entries(self, folder: str, prefix: str) -> Iterator[tuple[str, str]]:
        """The key and path of each. A folder's key ends in a slash, so that it sorts as the keys inside it do."""
        self.entering(folder)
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

    def _described(self, path: str, key: str, status: os.stat_result) -> Iterator[LocalFile]:
        """The file, or nothing if it is of a kind that is not copied."""
        mode, content = status.st_mode, None
        if not (kind := KINDS.get(stat.S_IFMT(mode))):
            self.failed(path, "It is a device.")
        elif (kind == Kind.FOLDER) != key.endswith("/"):
            self.failed(path, "It was replaced while its folder was being read.")
        elif kind != Kind.FILE and not self.archive:
            self.failed(path, needs_archive(kind))
        else:
            if kind != Kind.FILE:
                content = os.fsencode(os.readlink(path)) if kind == Kind.SYMLINK else b""
            # A set-id bit means nothing without its owner.
            info = _info(mode, status.st_uid, status.st_gid) if self.archive or mode & SET_ID else _info(mode)
            if self.archive and kind != Kind.FOLDER and (first := self._first_name(key, status)) != key:
                info = FileInfo(**info.stored, same_as=first)
            size = status.st_size if content is None else len(content)
            yield LocalFile(path, key, size, status.st_mtime_ns, info, content)

    def _first_name(self, key: str, status: os.stat_result) -> str:
        """The key of the file's first link."""
        identity = status.st_dev, status.st_ino
        if status.st_nlink > 1:
            return self.first_names.setdefault(identity, key)
        return self.first_names.pop(identity, key) if self.is_moving else key


def needs_archive(kind: Kind) -> str:
    what = {Kind.SYMLINK: "a symbolic link", Kind.FIFO: "a named pipe"}.get(kind, f"a {kind}")
    return f"It is {what}. To copy it, add -a."


@lru_cache(4096)
def _info(mode: int, uid: int | None = None, gid: int | None = None) -> FileInfo:
    names = {}
    if uid is not None and gid is not None:
        with suppress(KeyError):
            names["user"] = pwd.getpwuid(uid).pw_name
        with suppress(KeyError):
            names["group"] = grp.getgrgid(gid).gr_name
    return FileInfo(mode=stat.S_IMODE(mode), kind=KINDS[stat.S_IFMT(mode)], uid=uid, gid=gid, **names)
