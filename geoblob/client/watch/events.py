"""What Linux reports about the folders that a walk has entered.

Each folder is watched by itself. A library that watches a whole tree would follow links, enter what is excluded, and
not say that its queue has overflowed.
"""

import errno
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from inotify_simple import INotify, flags

_ENTRIES = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
_WATCHED = _ENTRIES | flags.MODIFY | flags.CLOSE_WRITE | flags.ATTRIB | flags.DELETE_SELF | flags.EXCL_UNLINK
_GATHER_MS = 50


class Event(NamedTuple):
    path: str
    mask: int

    @property
    def is_folder(self) -> bool:
        return bool(self.mask & flags.ISDIR)

    @property
    def changes_its_folder(self) -> bool:
        """Whether a name has come or gone."""
        return bool(self.mask & _ENTRIES)

    @property
    def is_new_name(self) -> bool:
        return bool(self.mask & flags.MOVED_TO)

    @property
    def leaves_it_open(self) -> bool:
        return bool(self.mask & flags.MODIFY)


class Events:
    def __init__(self, top: str, warn: Callable[[str], None]) -> None:
        self._top, self._warn = top, warn
        self._inotify = INotify()
        self._folders: dict[int, str] = {}
        self._is_over_the_limit = False
        self.some_were_lost = False
        self.top_was_deleted = False

    def close(self) -> None:
        self._inotify.close()

    def watch(self, folder: str) -> None:
        """Watch a folder. One that has been renamed keeps its watch, which learns the new name here."""
        mask = _WATCHED | flags.ONLYDIR | (0 if folder == self._top else flags.DONT_FOLLOW)
        try:
            self._folders[self._inotify.add_watch(folder, mask)] = folder
        except OSError as error:  # the walk reports any other cause
            if error.errno == errno.ENOSPC and not self._is_over_the_limit:
                self._is_over_the_limit = True
                self._warn(
                    "There are too many folders to watch, so changes in some wait for the next walk. "
                    "Raise the sysctl fs.inotify.max_user_watches."
                )

    def read(self, seconds: float) -> Iterator[Event]:
        """The events since the last call. It waits at most `seconds` for the first."""
        for watch, mask, _, name in self._inotify.read(int(seconds * 1000), _GATHER_MS):
            folder = self._folders.get(watch)
            if mask & (flags.Q_OVERFLOW | flags.UNMOUNT):
                self.some_were_lost = True
            elif mask & flags.IGNORED:
                self._folders.pop(watch, None)
            elif mask & flags.DELETE_SELF:
                self.top_was_deleted |= folder == self._top
            elif folder:
                yield Event(os.path.join(folder, name) if name else folder, mask)
