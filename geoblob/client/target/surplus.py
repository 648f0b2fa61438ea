"""Finding and deleting what a folder holds beyond the blobs that were pulled into it."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from geoblob.client.transfer import Transfer
from shared.site_files import refuse_site_files, site_files_among
from shared.walk import Excluded
from shared.wire.keys import key_as_name, name_as_key


class Surplus:
    """At first every file, link and special file in the folder, unless it is excluded or a site's own.

    It follows no link. With `archive`, every empty folder that is no blob's is surplus too.
    """

    def __init__(self, top: Path, transfer: Transfer, excluded: Excluded | None, archive: bool) -> None:
        refuse_site_files(str(top))
        self._top, self._transfer, self._excluded, self._archive = top, transfer, excluded, archive
        self._kept_folders: set[str] = set()
        self._files: set[str] = set()
        self._folders: list[str] = []
        self._unseen: list[str] = []
        unread = [str(top)] if top.is_dir() else []
        while unread:
            self._folders += (inside := self._read(unread.pop()))
            unread += inside

    def _read(self, folder: str) -> list[str]:
        """Note the folder's files, and return its folders."""
        try:
            with os.scandir(folder) as scan:
                entries = {entry.name: entry for entry in scan}
            if of_a_site := site_files_among(folder, entries):
                self._transfer.left_out(folder)
            users = [entry for name, entry in entries.items() if name not in of_a_site and not self._is_excluded(entry)]
            self._files.update(entry.path for entry in users if not entry.is_dir(follow_symlinks=False))
            return [entry.path for entry in users if entry.is_dir(follow_symlinks=False)]
        except OSError as error:
            self._transfer.failed(folder, error)
            return []

    def _is_excluded(self, entry: os.DirEntry[str]) -> bool:
        if not self._excluded:
            return False
        name = name_as_key(os.path.relpath(entry.path, self._top))
        return bool(self._excluded(name + "/" * entry.is_dir(follow_symlinks=False)))

    def keep(self, name: str) -> None:
        """Note that this file or folder is a blob's, so it stays."""
        if not name or name.endswith("/"):
            return self._kept_folders.add(self._path_of(name[:-1]))
        try:
            self._files.remove(path := self._path_of(name))
        except KeyError:
            self._unseen.append(path)
        return None

    def paths(self) -> list[str]:
        """The files that are no blob's. Where case or accents do not count, a blob's file may have another spelling."""
        found = {path: identity for path in self._files if (identity := _identity(path))}
        kept = set(map(_identity, filter(self._is_inside, self._unseen))) if found else set()
        return sorted(path for path, identity in found.items() if identity not in kept)

    def delete(self, paths: Iterable[str], make_room_for: Iterable[str]) -> int:
        """Delete the files, the folders that this empties, and empty ones where a file must go. Counts the files."""
        deleted, emptied = 0, set(self._folders if self._archive else ())
        for folder in emptied - self._kept_folders:
            self._open_up(folder)
        for path in paths:
            try:
                if self._is_inside(path):
                    os.unlink(path)
                    deleted += 1
                    emptied.add(os.path.dirname(path))
            except OSError as error:
                self._transfer.failed(path, f"It cannot be deleted: {error.strerror}.")
        in_the_way = set(map(self._path_of, make_room_for))
        for folder in self._folders:  # each comes after its parent
            if os.path.dirname(folder) in in_the_way:
                in_the_way.add(folder)
        for folder in reversed(self._folders):
            is_surplus = folder in in_the_way or (folder in emptied and folder not in self._kept_folders)
            if is_surplus and self._is_inside(folder):
                with suppress(OSError):  # it is not empty
                    os.rmdir(folder)
                    emptied.add(os.path.dirname(folder))
        return deleted

    def _open_up(self, folder: str) -> None:
        """Let this user delete from a read-only folder, such as an earlier pull may have made."""
        with suppress(OSError):
            if not (mode := os.lstat(folder).st_mode) & stat.S_IWUSR and stat.S_ISDIR(mode) and self._is_inside(folder):
                os.chmod(folder, mode | stat.S_IWUSR)

    def _path_of(self, name: str) -> str:
        return os.path.join(self._top, key_as_name(name))

    def _is_inside(self, path: str) -> bool:
        """Whether a path still lies in the target. A link may have replaced one of its folders since they were read."""
        return not any((self._top / parent).is_symlink() for parent in Path(path).relative_to(self._top).parents[:-1])


def _identity(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.lstat(path)
        return status.st_dev, status.st_ino
    return None
