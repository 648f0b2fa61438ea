"""Trying again after the errors that pass by themselves."""

from collections.abc import Callable
from typing import TypeVar

from shared.wire.errors import GeoblobError

Result = TypeVar("Result")

TIMEOUT = 60.0
_BEFORE_FIRST_ANSWER = 2  # a wrong address or a stopped site should be reported promptly
_LONGEST_PAUSE = 4.0
_NETWORK_ERRORS = {"unreachable", "connection_lost", "upload_incomplete"}
_TRIES_AFTER_DAMAGE = 2
_TRANSIENT_STATUSES = {408, 429, 502, 503, 504}


def is_transient(error: GeoblobError) -> bool:
    if error.code in ("blob_unavailable", "replication_timeout"):
        return False
    return error.code in _NETWORK_ERRORS or (error.answered and error.status in _TRANSIENT_STATUSES)


def is_damage(error: GeoblobError) -> bool:
    """Whether an upload was refused because it did not arrive as it was sent."""
    return error.code in ("digest_mismatch", "broken_archive")


class Retries:
    def __init__(self, pause: Callable[[GeoblobError, float], None]) -> None:
        self._pause = pause
        self._site_was_there = False

    def __call__(self, attempt: Callable[[], Result]) -> Result:
        """Make an attempt until it works.

        Only the pauses count against the timeout, since a transfer may take hours.
        """
        delay, paused, damaged = 0.1, 0.0, 0
        while True:
            try:
                result = attempt()
            except GeoblobError as error:
                self._site_was_there |= error.answered
                timeout = TIMEOUT if self._site_was_there else _BEFORE_FIRST_ANSWER
                damaged += is_damage(error)
                may_pass = damaged <= _TRIES_AFTER_DAMAGE if is_damage(error) else is_transient(error)
                if not may_pass or (paused := paused + delay) > timeout:
                    raise
                self._pause(error, delay)
                delay = min(2 * delay, _LONGEST_PAUSE)
            else:
                self._site_was_there = True
                return result
