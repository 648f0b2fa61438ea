"""The keys whose files have gone, until it is safe to judge whether the whole source has."""

import math
import time
from collections.abc import Iterable

_CALM = 2
"""`rm -r` of the source takes its files away first. It counts as ended once no file has gone for so many seconds."""
_LONGEST_DELAY = 600


class Gone:
    def __init__(self) -> None:
        self.keys: set[str] = set()
        self._first_at = self._last_at = math.inf

    def add(self, keys: Iterable[str]) -> None:
        if new := set(keys) - self.keys:
            self._last_at = time.monotonic()
            self._first_at = min(self._first_at, self._last_at)
            self.keys |= new

    @property
    def are_due(self) -> bool:
        now = time.monotonic()
        return now - self._last_at > _CALM or now - self._first_at > _LONGEST_DELAY
