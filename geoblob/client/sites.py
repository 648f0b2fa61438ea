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
_WAIT_FOR_A_FAILOVER, _WAIT_FOR_A_PRIMARY = 60, 2
_OF_ONE_SITE = ("promote", "follow", "store/", "resync", "stranded", "registry/")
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
            self._current = self._probe()
            self._chosen_at = time.monotonic()
        return self._current

    def request(self, method: str, path: str, **options: Any) -> AbstractContextManager[httpx.Response]:
        if not self.are_several:
            return self._current.request(method, path, **options)
        if path.startswith(_OF_ONE_SITE):
            raise GeoblobError("invalid_setting", "That is about one site, so give only its address, as with --url.")
        return self._request_anywhere(method, path, options)

    @contextmanager
    def _request_anywhere(self, method: str, path: str, options: dict[str, Any]) -> Iterator[httpx.Response]:
        """Ask each site in turn. While a failover is under way, or just after one, go round again."""
        started, timeout = time.monotonic(), 0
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
                timeout = max(timeout, *map(_worth_waiting, errors))
                if time.monotonic() - started >= timeout:
                    raise min(errors, key=lambda error: (error.code == "not_primary", not error.answered))
                time.sleep(_PAUSE)

    def _starting_with(self, first: Address) -> list[Address]:
        return [first, *(address for address in self.addresses if address is not first)]

    def _probe(self) -> Address:
        """A site of 0.1.0 says yes whatever its role. Its refusal of a write then leads on to the next."""
        answering = []
        for address in self._starting_with(self._current):
            try:
                with address.request("GET", f"{address.url}/readyz?role=primary", timeout=_PROBE_TIMEOUT) as response:
                    response.read()
                return address
            except GeoblobError as error:
                answering += [address] * (error.code == "not_ready")
        return next(iter(answering), self._current)


def _may_go_elsewhere(error: GeoblobError, method: str, path: str, options: dict[str, Any]) -> bool:
    """After an outage that may hide a commit, only a request that can safely be repeated may."""
    if isinstance(options.get("content"), Iterator):
        return False
    is_outage = error.code == "connection_lost" or (error.answered and error.status in (502, 503))
    is_upload = "content" in options and b"if-none-match" not in options.get("headers", ())
    is_repeatable = method in ("GET", "HEAD") or is_upload or path in ("links", "wait")
    return error.code in _NOT_CARRIED_OUT or (is_outage and is_repeatable)


def _worth_waiting(error: GeoblobError) -> int:
    return {"failover_in_progress": _WAIT_FOR_A_FAILOVER, "not_primary": _WAIT_FOR_A_PRIMARY}.get(error.code, 0)
