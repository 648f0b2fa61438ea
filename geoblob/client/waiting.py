"""Waiting until what has been written is verified, also while more is being written."""

import time
from collections.abc import Callable, Collection
from datetime import datetime

from geoblob.client.api import Api
from shared.wire.certainty import is_making_contact, is_rereading
from shared.wire.errors import GeoblobError
from shared.wire.recovery import Queued
from shared.wire.status import AnyStatus, PrimaryStatus, SecondaryStatus, sites_in


def wait_until_verified(
    api: Api, timeout: float | None, secondaries: Collection[str] | None, on_status: Callable[[AnyStatus], None]
) -> AnyStatus:
    """Wait until all that has been written so far is verified.

    A site is done once it has passed the position that the feed had at the start, and has verified all that it knew of
    at that moment.
    """
    target: int | None = None
    passed_at: dict[str, datetime] = {}

    def is_done(site: AnyStatus) -> bool:
        if target is None or site.version is None or site.position < target or site.open_request_count:
            return False
        if isinstance(site, SecondaryStatus) and (site.relisting or is_making_contact(site)):
            return False
        passed = passed_at.setdefault(f"{site.role} {site.name}", site.as_of)
        return site.unverified_since is None or site.unverified_since > passed

    def behind(status: AnyStatus) -> list[AnyStatus]:
        nonlocal target
        if target is None:
            target = status.position if isinstance(status, PrimaryStatus) else status.primary_position
        awaited = [
            site for site in sites_in(status) if site is status or secondaries is None or site.name in secondaries
        ]
        return [site for site in awaited if not is_done(site)]

    return _poll(lambda: _status(api, refresh=target is None), behind, timeout, on_status)


def wait_until_rechecked(api: Api, timeout: float | None, on_status: Callable[[AnyStatus], None]) -> AnyStatus:
    """Wait until the site has read its copies again, and those without a verdict that it had before the call."""
    began: datetime | None = None

    def behind(site: AnyStatus) -> list[AnyStatus]:
        nonlocal began
        began = began or site.as_of
        return [site] if is_rereading(site, began) else []

    return _poll(lambda: _status(api), behind, timeout, on_status)


def _status(api: Api, *, refresh: bool = False) -> AnyStatus:
    """The status; of several addresses, the primary's, since a secondary's would leave the other sites out."""
    for _ in range(3):
        status = api.status(refresh=refresh)
        if not api._sites.are_several or (isinstance(status, PrimaryStatus) and not status.fenced):
            return status
        api._sites.primary()
    raise GeoblobError("not_primary", "Cannot tell which of the sites is the primary. Give only its address.")


def progress_of(api: Api, queued: Queued) -> Queued:
    """How far a request has got by now. A site of 0.1.0 cannot say."""
    return queued if queued.done or queued.id is None else api._call(Queued, "GET", f"requests/{queued.id}")


def _poll(
    read: Callable[[], AnyStatus],
    behind: Callable[[AnyStatus], list[AnyStatus]],
    timeout: float | None,
    on_status: Callable[[AnyStatus], None],
) -> AnyStatus:
    started = time.monotonic()
    while True:
        on_status(status := read())
        if not (sites := behind(status)):
            return status
        waited = time.monotonic() - started
        if timeout is not None and waited >= timeout:
            names = ", ".join(site.name for site in sites)
            raise GeoblobError("timeout", f"After {timeout:g}s, not everything is verified at {names}.")
        time.sleep(min(0.02 + waited / 10, 0.25))
