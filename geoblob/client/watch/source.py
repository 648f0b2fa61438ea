"""Telling files that were deleted from a source that has gone away."""

import os
import re
from contextlib import suppress
from pathlib import Path

from shared.wire.errors import GeoblobError


class Source:
    """The folder that a watch began with, and every mount that has been seen above or inside it."""

    def __init__(self, top: str) -> None:
        if not os.path.isdir(top):
            raise GeoblobError("invalid_setting", f"--watch needs a folder, and {top} is none.")
        self._top, self._real = top, Path(top).resolve()
        self._inode = os.stat(top).st_ino
        self._mounts = self._mounts_now()

    def identity(self) -> tuple[int, int] | None:
        """The device and inode of the folder that has the name now."""
        with suppress(OSError):
            status = os.stat(os.path.join(self._top, ""))
            return status.st_dev, status.st_ino
        return None

    def note_mounts(self) -> None:
        self._mounts |= self._mounts_now()

    def why_not_delete(self, *, was_deleted: bool) -> str | None:
        """Why the files that are missing may not have been deleted."""
        advice = "If that is meant, start the watch again."
        if unmounted := self._mounts - self._mounts_now():
            return f"{min(unmounted)} is no longer mounted. {advice}"
        if was_deleted or not (now := self.identity()) or now[1] != self._inode:
            return f"{self._top} has been removed or replaced. {advice}"
        return None

    def _mounts_now(self) -> set[Path]:
        fields = (line.split(b" ")[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
        names = (re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), field) for field in fields)
        points = (Path(os.fsdecode(name)) for name in names)
        return {point for point in points if point.is_relative_to(self._real) or self._real.is_relative_to(point)}
