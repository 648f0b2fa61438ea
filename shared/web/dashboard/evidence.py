"""The Activity page, and the audit and the reverify that the overview shows."""

from datetime import timedelta
from typing import NamedTuple

from fastapi import APIRouter, Request, Response

from shared.db import orders
from shared.db.orders import OrderKind
from shared.evidence.events import END, Mark, Wanted, kinds_in, page_from
from shared.evidence.standing import reverification_of, standings_in
from shared.site import Site
from shared.web.dashboard.rendering import render
from shared.web.requests import GuardedRoute, ThisSite
from shared.web.scopes import needs
from shared.wire.access import Scope
from shared.wire.audits import Audit, Reverification
from shared.wire.events import Kind, kinds_named
from shared.wire.keys import canonical_type
from shared.wire.status import Role

router = APIRouter(include_in_schema=False, route_class=GuardedRoute)

_PAGE = 100
_SHOWN_AFTER_ITS_END = timedelta(minutes=10)


@router.get("/activity")
@needs(Scope.MONITOR)
async def activity(request: Request, site: ThisSite, event: str = "", q: str = "", cursor: str = "") -> Response:
    visible = Wanted(reader=request.auth).visible_kinds or Kind
    choices = sorted({*visible, *(f"{kind.partition('.')[0]}.*" for kind in visible)})
    event = event if kinds_named(event) else ""
    type, _, prefix = q.strip().strip("/").partition("/")
    wanted = Wanted(kinds_in([event] if event else None), canonical_type(type) or None, prefix, request.auth)
    await site.number_events()
    page = await page_from(site.db, Mark.parse(cursor) if cursor else END, wanted, _PAGE, backwards=True)
    return render(request, "activity", page=page, cursor=cursor, query={"event": event, "q": q}, choices=choices)


class Latest(NamedTuple):
    audit: Audit | None = None
    is_auditing: bool = False
    reverification: Reverification | None = None


async def latest_at(site: Site) -> Latest:
    if site.role != Role.PRIMARY:
        return Latest()
    audits = await orders.latest(site.db, OrderKind.AUDIT, 2)
    finished = next((Audit.model_validate_json(order.result) for order in audits if order.result), None)
    reverification = None
    for order in await orders.latest(site.db, OrderKind.REVERIFY, 1):
        if not order.closed_at or order.now - order.closed_at < _SHOWN_AFTER_ITS_END:
            async with site.db.autocommit() as connection:
                reverification = reverification_of(order, await standings_in(connection, order, site.name))
    return Latest(finished, any(not order.result for order in audits), reverification)
