"""Giving a file the mode, owner and time that its blob records."""

import grp
import os
import pwd
import stat
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

from shared.files import FileTrouble
from shared.units import to_microseconds
from shared.walk import SET_ID
from shared.wire.blobs import Blob
from shared.wire.files import FileInfo, Kind

_AS_IT_IS = -1


class Properties(NamedTuple):
    """What a file should be like. None stands for what is not known, or not asked for."""

    kind: Kind
    microseconds: int | None
    mode: int | None = None
    uid: int | None = None
    gid: int | None = None
    same_as: str | None = None

    @classmethod
    def of(cls, blob: Blob, *, archive: bool) -> Self:
        microseconds = to_microseconds(blob.modified_at) if blob.modified_at else None
        if (stored := blob.attributes.get("file")) is None:
            return cls(Kind.FILE, microseconds)
        try:
            info = FileInfo.model_validate(stored)
        except ValueError:
            raise FileTrouble("Its kind or mode is none that this version of geoblob knows.") from None
        mode = None if info.kind == Kind.SYMLINK else info.mode
        if not archive:
            return cls(info.kind, microseconds, mode and mode & ~SET_ID)
        return cls(info.kind, microseconds, mode, _uid(info.user, info.uid), _gid(info.group, info.gid), info.same_as)

    def fit(self, status: os.stat_result) -> bool:
        """Whether there is nothing to apply. Without owners, the set-id bits that a file has may stay."""
        mode = stat.S_IMODE(status.st_mode) & ~(SET_ID if self.uid is None else 0)
        has_time = self.microseconds in (None, status.st_mtime_ns // 1000)
        return has_time and self._mode_for(status) in (None, mode) and self._owner_to_set(status) == (_AS_IT_IS,) * 2

    def are_like(self, status: os.stat_result) -> bool:
        """Whether a file has this mode and time, as far as every file system can keep them."""
        has_time = self.microseconds is None or self.microseconds // 10**6 == status.st_mtime_ns // 10**9
        return has_time and (self.mode is None or self.mode & 0o777 == status.st_mode & 0o777)

    def apply(self, path: Path) -> None:
        """Set the owner, mode and time, never through a link. An owner that cannot be set is no error."""
        status = path.lstat()
        if (owner := self._owner_to_set(status)) != (_AS_IT_IS,) * 2:
            with suppress(OSError):  # NFS and user namespaces refuse even root
                os.lchown(path, *owner)
            status = path.lstat()
        if (mode := self._mode_for(status)) is not None and not stat.S_ISLNK(status.st_mode):
            path.chmod(mode)
        if self.microseconds is not None:
            os.utime(path, ns=(self.microseconds * 1000,) * 2, follow_symlinks=False)

    def _owner_to_set(self, status: os.stat_result) -> tuple[int, int]:
        """The uid and gid for `chown`: those that differ, and that this user may set."""
        is_root = os.geteuid() == 0
        uid = self.uid if is_root else None
        gid = self.gid if is_root or self.gid in (os.getegid(), *os.getgroups()) else None
        return (
            _AS_IT_IS if uid is None or uid == status.st_uid else uid,
            _AS_IT_IS if gid is None or gid == status.st_gid else gid,
        )

    def _mode_for(self, status: os.stat_result) -> int | None:
        """The mode to set. A set-id bit comes only with its owner, or the file would run as whoever copied it."""
        if self.mode is None or self.kind == Kind.FOLDER:
            return self.mode
        lost = stat.S_ISUID * (self.uid != status.st_uid) | stat.S_ISGID * (self.gid != status.st_gid)
        return self.mode & ~lost


@cache
def _uid(name: str | None, number: int | None) -> int | None:
    """The user's id here: by name if this machine knows it, as in rsync, and else the recorded number."""
    with suppress(KeyError):
        return pwd.getpwnam(name).pw_uid if name else number
    return number


@cache
def _gid(name: str | None, number: int | None) -> int | None:
    with suppress(KeyError):
        return grp.getgrnam(name).gr_gid if name else number
    return number
