"""Who did what, and when."""

import time
from typing import Annotated

from fastapi import Query, Request

from shared.evidence.events import Mark, Wanted, kinds_in, page_from
from shared.tasks import wait_for
from shared.web.problems import answers
from shared.web.requests import DEFAULT_LIMIT, Limit, Prefix, ThisSite, api_router
from shared.web.scopes import needs
from shared.wire.access import Scope
from shared.wire.blobs import SiteTime
from shared.wire.events import EventPage, KindPattern
from shared.wire.keys import TypeRef, check_prefix

router = api_router("Events")


@router.get("/events", response_model_exclude_none=True, responses=answers("invalid_cursor"))
@needs(Scope.MONITOR)
async def list_events(
    request: Request,
    site: ThisSite,
    cursor: Annotated[str | None, Query(description="An earlier page's `next_cursor`, from any site.")] = None,
    wait: Annotated[float, Query(ge=0, le=60, description="Seconds to wait for an event if there is none.")] = 0,
    type: TypeRef | None = None,
    prefix: Prefix = "",
    event: Annotated[list[KindPattern] | None, Query(description="Such as `blob.deleted` or `token.*`.")] = None,
    since: Annotated[SiteTime | None, Query(description="Without a cursor, where to start.")] = None,
    limit: Limit = DEFAULT_LIMIT,
) -> EventPage:
    """The events within the token's reach, oldest first."""
    wanted = Wanted(kinds_in(event), type, check_prefix(prefix), request.auth)
    start = Mark.parse(cursor) if cursor else Mark.at(since) if since else Mark()
    deadline = time.monotonic() + wait
    await site.number_events()
    while True:
        grew = site.events_grew.listen()
        page = await page_from(site.db, start, wanted, limit)
        if page.items or (left := deadline - time.monotonic()) <= 0 or site.stopping.is_set():
            return page
        if not page.has_more:
            await wait_for(grew, left)
        start = Mark.parse(page.next_cursor)
