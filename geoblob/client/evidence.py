"""One method for each route of audits, events and webhooks."""

import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from uuid import UUID

from geoblob.client.arguments import selection_of, timestamp
from geoblob.client.session import Session
from shared.wire.audits import Audit, Reverification
from shared.wire.blobs import Page
from shared.wire.errors import GeoblobError
from shared.wire.events import Event, EventPage
from shared.wire.keys import check_prefix, check_site_name
from shared.wire.webhooks import Delivery, NewWebhook, Webhook

_LONG_POLL = 20


class Evidence(Session):
    def audit(
        self,
        type: str | None = None,
        prefix: str = "",
        *,
        reverify: bool = False,
        timeout: float | None = None,
        on_progress: Callable[[Audit], None] = lambda audit: None,
    ) -> Audit:
        """Have every site account for its verified copies, and return the result. `agree` says whether it passed."""
        body = {"type": type, "prefix": check_prefix(prefix), "reverify": reverify}
        audit, started = self._call(Audit, "POST", "audits", json=body, params={"wait": 0}), time.monotonic()
        while not audit.finished_at:
            on_progress(audit)
            if timeout is not None and time.monotonic() > started + timeout:
                raise GeoblobError("timeout", f"After {timeout:g}s, the audit {audit.id} has not finished. It goes on.")
            audit = self.get_audit(audit.id, wait=0.5)
        return audit

    def get_audit(self, id: UUID, *, wait: float = 0) -> Audit:
        return self._call(Audit, "GET", f"audits/{UUID(str(id))}", params={"wait": wait})

    def audits(self) -> Iterator[Audit]:
        """The audits that the primary has made, newest first."""
        return self._pages(Page[Audit], "audits", limit=20)

    def audit_report(self, id: UUID) -> str:
        """An audit as one HTML document."""
        return self._send("GET", f"audits/{UUID(str(id))}/report").decode()

    def reverify_all_sites(
        self, type: str | None = None, *, key: str | None = None, prefix: str | None = None, only_failed: bool = False
    ) -> Reverification:
        body = selection_of(type, key, prefix) | {"only_failed": only_failed}
        return self._call(Reverification, "POST", "reverifications", json=body)

    def get_reverification(self, id: UUID) -> Reverification:
        return self._call(Reverification, "GET", f"reverifications/{UUID(str(id))}")

    def event_page(
        self,
        type: str | None = None,
        prefix: str = "",
        *,
        kinds: Sequence[str] = (),
        since: datetime | None = None,
        cursor: str | None = None,
        wait: float = 0,
    ) -> EventPage:
        """The next events. A program that must miss none keeps the page's `next_cursor`."""
        query = {"type": type, "prefix": check_prefix(prefix), "event": [*kinds], "since": timestamp(since)}
        given = {name: value for name, value in (query | {"cursor": cursor, "wait": wait}).items() if value}
        return self._call(EventPage, "GET", "events", params=given)

    def events(
        self,
        type: str | None = None,
        prefix: str = "",
        *,
        kinds: Sequence[str] = (),
        since: datetime | None = None,
        follow: bool = False,
    ) -> Iterator[Event]:
        """Who did what, oldest first. With `follow` it waits for more, also through a restart or a failover."""
        page = self.event_page(type, prefix, kinds=kinds, since=since)
        while True:
            yield from page.items
            if not (page.has_more or follow):
                return
            try:
                wait = min(_LONG_POLL, self._silence_timeout / 2) if follow else 0
                page = self.event_page(type, prefix, kinds=kinds, cursor=page.next_cursor, wait=wait)
            except GeoblobError as error:
                if not follow or error.status < 500:
                    raise
                page.items = []
                time.sleep(1)

    def webhooks(self) -> list[Webhook]:
        return list(self._listing(Page[Webhook], "webhooks"))

    def add_webhook(self, name: str, url: str, events: Sequence[str] | None = None) -> NewWebhook:
        """`events` are kinds, such as `blob.deleted` or `problem.*`. The default is all."""
        return self._call(NewWebhook, "POST", "webhooks", json={"name": name, "url": url, "events": events})

    def test_webhook(self, name: str) -> Delivery:
        return self._call(Delivery, "POST", f"webhooks/{check_site_name(name)}/test")

    def remove_webhook(self, name: str) -> None:
        self._send("DELETE", f"webhooks/{check_site_name(name)}")
