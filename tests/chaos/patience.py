"""Waiting on sites that other faults may be hitting."""

from contextlib import suppress

import httpx

from tests.support.waiting import eventually

_TIMEOUT = 120


def until(attempt, *arguments):
    """Like `eventually`, but a failed request or a file that has just been purged also counts as false."""

    def succeeds():
        with suppress(httpx.HTTPError, FileNotFoundError):
            return attempt(*arguments)

    return eventually(succeeds, _TIMEOUT)
