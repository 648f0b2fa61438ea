"""Telling an object that S3 will never serve from an outage, though S3 answers 500 or breaks off for both."""

import math
import time

_STRIKES_TO_BLAME = 3
_MOST_TRACKED = 10_000


class Strikes:
    """Counts an object's failures, but only those after which another was read, `apart` seconds or more later."""

    def __init__(self, apart: float) -> None:
        self._apart = apart
        self._last_read_at = -math.inf
        self._by_name: dict[str, tuple[int, float]] = {}

    def note_read(self, name: str) -> None:
        self._last_read_at = time.monotonic()
        self._by_name.pop(name, None)

    def note_failure(self, name: str) -> bool:
        """Count a failure, and return whether the object itself is to blame."""
        now = time.monotonic()
        strikes, struck_at = self._by_name.pop(name, (0, now))
        if self._last_read_at >= struck_at + self._apart:
            strikes, struck_at = strikes + 1, now
        self._by_name[name] = strikes, struck_at
        if len(self._by_name) > _MOST_TRACKED:
            del self._by_name[next(iter(self._by_name))]
        return strikes >= _STRIKES_TO_BLAME
