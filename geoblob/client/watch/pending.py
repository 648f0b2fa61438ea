"""The keys that may have changed, until each is quiet enough to be pushed."""

import os
import time
from contextlib import suppress

from geoblob.client.watch.events import Event
from shared.files import LocalFile
from shared.walk import Walk

QUIET = 0.3
_QUIET_WHILE_OPEN = 10
_LONGEST_DELAY = 60


class Pending:
    def __init__(self, walk: Walk) -> None:
        self._walk = walk
        self.keys: dict[str, float] = {}
        """With the time at which each was first noted."""
        self.folders: set[str] = set()
        """Those to walk in full, since they have come or gone."""
        self.has_hard_links = False
        """A file's other names get no event, so only a walk finds their change."""
        self._open: set[str] = set()
        self._renamed: set[str] = set()
        """Keys that are pushed at once, or the delete of their old names could overtake them."""

    def __bool__(self) -> bool:
        return bool(self.keys or self.folders)

    def note(self, event: Event) -> None:
        key = self._key_of(event.path, event.is_folder)
        if self._walk.excluded and self._walk.excluded(key) and key != self._walk.top_key:
            return
        if event.changes_its_folder and self._walk.archive:
            self.add(self._key_of(os.path.dirname(event.path), True))
        if event.is_folder and event.changes_its_folder:
            self.folders.add(key)
        elif not event.is_folder or self._walk.archive:
            self.add(key)
        if event.is_new_name:
            self._renamed.add(key)
        (self._open.add if event.leaves_it_open else self._open.discard)(key)
        with suppress(OSError):
            self.has_hard_links |= not (event.is_folder or event.leaves_it_open) and os.lstat(event.path).st_nlink > 1

    def add(self, key: str, since: float | None = None) -> None:
        self.keys.setdefault(key, since or time.monotonic())

    def add_path(self, path: str) -> None:
        """Look at a path again, whatever is there now."""
        if (key := self._key_of(path, True)) != self._walk.top_key:
            self.add(key[:-1])
            if os.path.isdir(path):
                self.folders.add(key)

    def take(self) -> tuple[dict[str, float], list[str]]:
        """All that is pending. What lies in one of the folders is left out, since its walk covers that."""
        folders = self.folders
        keys = {key: since for key, since in self.keys.items() if key not in folders and not _lies_in(folders, key)}
        self.keys, self.folders = {}, set()
        return keys, sorted(folder for folder in folders if not _lies_in(folders, folder))

    def all_were_sent(self) -> None:
        self._renamed.clear()

    def is_ready(self, file: LocalFile, since: float | None) -> bool:
        """Whether a file is quiet, or has been waited for long enough. If not, it stays pending."""
        if file.key in self._renamed or _lies_in(self._renamed, file.key):
            return True
        quiet = _QUIET_WHILE_OPEN if file.key in self._open else QUIET
        is_overdue = since is not None and time.monotonic() - since > _LONGEST_DELAY
        if is_early := abs(time.time() - file.mtime_ns / 1e9) < quiet and not is_overdue:
            self.add(file.key, since)
        return not is_early

    def _key_of(self, path: str, is_folder: bool) -> str:
        key = self._walk.key_of(path)
        return self._walk.top_key if key == self._walk.prefix else key + "/" * is_folder


def _lies_in(folders: set[str], key: str) -> bool:
    return bool(folders) and any(key[: end + 1] in folders for end in range(len(key) - 1) if key[end] == "/")
