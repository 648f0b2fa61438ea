"""Choosing among a cluster's addresses: the primary if there is one, and else any site that is up.

The token goes only to the addresses that were given, never to one that a site names.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import httpx

from geoblob.client.address import Address
from shared.wire.errors import GeoblobError

_PROBE_TIMEOUT = 2
_CHOICE_LASTS = 10
_PAUSE = 0.1
_SECONDS_TO_RETRY = {"failover_in_progress": 60, "not_primary": 2, "not_ready": 2}
# A push that compared its files with an old listing would leave changes out.
_PRIMARY_ONLY_ROUTES = ("inventory/", "files", "reverify", "requests/")
_SINGLE_SITE_ROUTES = ("promote", "follow", "store/", "resync", "stranded", "registry/")
_NOT_CARRIED_OUT = ("unreachable", "not_primary", "failover_in_progress")


class Sites:
    def __init__(self, addresses: Sequence[Address]) -> None:
        self.addresses = addresses
        self._current, self._chosen_at = addresses[0], -math.inf

    def close(self) -> None:
        for address in self.addresses:
            address.close()

    @property
    def are_several(self) -> bool:
        return len(self.addresses) > 1

    def current(self) -> Address:
        """Reads go to the primary too, so that they show every write."""
        if self.are_several and time.monotonic() - self._chosen_at > _CHOICE_LASTS:
            self._probe()
        return self._current

    def primary(self) -> Address:
        """The site that takes writes right now. It waits out a failover, and raises if there is none."""
        window = _RetryWindow()
        while self.are_several and (errors := self._probe()):
            if not window.pause_after(errors):
                raise GeoblobError("not_primary", f"None of the sites takes writes. {_most_telling(errors).detail}")
        return self._current

    def request(self, method: str, path: str, **options: Any) -> AbstractContextManager[httpx.Response]:
        if not self.are_several or path.startswith(_PRIMARY_ONLY_ROUTES):
            return self.primary().request(method, path, **options)
        if path.startswith(_SINGLE_SITE_ROUTES):
            raise GeoblobError("invalid_setting", "That is about one site, so give only its address, as with --url.")
        return self._request_anywhere(method, path, options)

    @contextmanager
    def _request_anywhere(self, method: str, path: str, options: dict[str, Any]) -> Iterator[httpx.Response]:
        """Ask each site in turn. While a failover is under way, or just after one, go round again."""
        window = _RetryWindow()
        with ExitStack() as stack:
            while True:
                errors = []
                for address in self._starting_with(self.current()):
                    try:
                        response = stack.enter_context(address.request(method, path, **options))
                    except GeoblobError as error:
                        if not _may_go_elsewhere(error, method, path, options):
                            raise
                        errors.append(error)
                        continue
                    if errors and errors[0].code != "blob_unavailable":
                        self._current = address
                    yield response
                    return
                if not window.pause_after(errors):
                    raise _most_telling(errors)

    def _starting_with(self, first: Address) -> list[Address]:
        return [first, *(address for address in self.addresses if address is not first)]

    def _probe(self) -> list[GeoblobError]:
        """Choose the primary, or else a secondary that is up. Returns why each is not the primary, if none is.

        A site of 0.1.0 says yes whatever its role. Its refusal of a write then leads on to the next.
        """
        errors: dict[Address, GeoblobError] = {}
        for address in self._starting_with(self._current):
            try:
                with address.request("GET", f"{address.url}/readyz?role=primary", timeout=_PROBE_TIMEOUT) as response:
                    response.read()
            except GeoblobError as error:
                errors[address] = error
            else:
                self._current, self._chosen_at = address, time.monotonic()
                return []
        secondaries = (address for address, error in errors.items() if error.code == "not_ready")
        self._current, self._chosen_at = next(secondaries, self._current), time.monotonic()
        return [*errors.values()]


class _RetryWindow:
    def __init__(self) -> None:
        self._started, self._timeout = time.monotonic(), 0

    def pause_after(self, errors: Sequence[GeoblobError]) -> bool:
        """Pause before the next round. Returns False instead once these errors have been waited out for long enough."""
        self._timeout = max(self._timeout, *(_SECONDS_TO_RETRY.get(error.code, 0) for error in errors))
        if goes_on := time.monotonic() - self._started < self._timeout:
            time.sleep(_PAUSE)
        return goes_on


def _most_telling(errors: Sequence[GeoblobError]) -> GeoblobError:
    return min(errors, key=lambda error: (error.code in ("not_primary", "not_ready"), not error.answered))


def _may_go_elsewhere(error: GeoblobError, method: str, path: str, options: dict[str, Any]) -> bool:
    """Whether another site may be asked. After an outage that may hide a commit, only if repeating is safe."""
    if isinstance(options.get("content"), Iterator):
        return False
    is_outage = error.code == "connection_lost" or (error.answered and error.status in (502, 503))
    is_upload = "content" in options and b"if-none-match" not in options.get("headers", ())
    is_repeatable = method in ("GET", "HEAD") or is_upload or path in ("links", "wait", "contents", "holdings")
    return error.code in _NOT_CARRIED_OUT or (is_outage and is_repeatable)
