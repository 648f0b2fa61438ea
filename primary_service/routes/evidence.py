"""What secondaries call to share events, and for their part in audits. Only site tokens open these routes."""

from typing import Annotated, Any
from uuid import UUID

from fastapi import Depends, Query, Request

from primary_service.evidence import orders
from primary_service.replication import events
from primary_service.routes import ThisPrimary
from primary_service.routes.replication import check_protocol
from shared.web.problems import BODY_ERRORS, answers
from shared.web.requests import api_router, file_body, message_in
from shared.wire.events import EventExchange, EventRows
from shared.wire.keys import check_any_key
from shared.wire.orders import ManifestPage, Order, PartReport

router = api_router("Replication", Depends(check_protocol))

_WITH_A_MESSAGE: dict[str, Any] = {
    "responses": answers(*BODY_ERRORS, "unsupported_protocol"),
    "openapi_extra": file_body(),
}


@router.post("/replication/events", **_WITH_A_MESSAGE)
async def exchange_events(request: Request, site: ThisPrimary) -> EventRows:
    """Takes the secondary's own events and the end of its copy of the log, as JSON, and gives it what follows."""
    return await events.exchange(site, await message_in(request, EventExchange))


@router.get("/replication/orders/{id}", responses=answers("unsupported_protocol"))
async def get_order(request: Request, site: ThisPrimary, id: UUID) -> Order:
    """An audit or a reverify that a heartbeat's answer has named."""
    return await orders.take_report(site, request.user, id, None)


@router.post("/replication/orders/{id}", **_WITH_A_MESSAGE)
async def report_on_order(request: Request, site: ThisPrimary, id: UUID) -> Order:
    """Takes how far the secondary has got, as JSON."""
    return await orders.take_report(site, request.user, id, await message_in(request, PartReport))


@router.get("/replication/orders/{id}/manifest", responses=answers("unsupported_protocol", "not_found"))
async def get_audited_blobs(
    request: Request, site: ThisPrimary, id: UUID, type: str, after: Annotated[str, Query(description="A key.")] = ""
) -> ManifestPage:
    """The next blobs that the secondary should hold, for one whose digest differs."""
    return await orders.manifest_for(site, request.user, id, type, after and check_any_key(after))
