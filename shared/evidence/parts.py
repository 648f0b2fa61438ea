"""A site's part in an order to all sites, and keeping the primary told of it."""

import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NamedTuple
from uuid import UUID

from sqlalchemy import func, select

from shared.site import Site
from shared.tasks import Wakeup, race, wait_for
from shared.wire.audits import Difference, Reason
from shared.wire.blobs import MOST_NAMED
from shared.wire.errors import GeoblobError
from shared.wire.orders import AuditTask, ManifestPage, Order, PartReport, Reach


class Line(NamedTuple):
    """How a site reaches the primary, which may be itself."""

    report: Callable[[UUID, PartReport | None], Awaitable[Order]]
    manifest: Callable[[UUID, str, str], Awaitable[ManifestPage]]
    """Given an audit, a type and a key, the next blobs that the site should hold."""


class Part:
    def __init__(self, site: Site, line: Line, id: UUID, order: Order, report: PartReport) -> None:
        self.site, self.line, self.id, self.order, self.report = site, line, id, order, report
        self._to_tell, self._heard = Wakeup(), Wakeup()

    @classmethod
    async def take_up(cls, site: Site, line: Line, id: UUID) -> "Part":
        order, [(now,)] = await line.report(id, None), await site.db.fetch(select(func.now()))
        return cls(site, line, id, order, order.report or PartReport(began_at=now))

    @property
    def task(self) -> AuditTask:
        assert self.order.audit
        return self.order.audit

    @property
    def reach(self) -> Reach:
        return self.task.reaches[self.order.site]

    def note(self, type: str, key: str, reason: Reason, detail: str) -> None:
        """Count a difference, and name it if there is room."""
        self.report.difference_count += 1
        if len(self.report.differences) < MOST_NAMED:
            self.report.differences.append(Difference(type=type, key=key, reason=reason, detail=detail))

    async def carry_out(self, work: Callable[["Part"], Coroutine[Any, Any, None]]) -> None:
        """Do the work, and report meanwhile. It stops early if the primary closes the order."""
        if not self.report.is_done:
            await race(work(self), self._keep_telling())
        if not self.order.is_closed:
            self.report.is_done = True
            await self.line.report(self.id, self.report)

    async def until(self, is_so: Callable[[Order], object]) -> None:
        """Send the report now, and wait until the primary's answer is as wanted."""
        self._to_tell.wake()
        while not is_so(self.order):
            await self._heard.listen().wait()

    async def _keep_telling(self) -> None:
        started = time.monotonic()
        while not self.order.is_closed:
            asked = self._to_tell.listen()
            try:
                self.order = await self.line.report(self.id, self.report.model_copy(deep=True))
            except GeoblobError:  # an outage need not cost hours of reading. The primary judges the silence
                await wait_for(asked, 1)
            self._heard.wake()
            await wait_for(asked, min(0.03 + (time.monotonic() - started) / 10, 1))
