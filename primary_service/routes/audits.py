"""Audits, and reverifies of all sites."""

import re
from typing import Annotated
from uuid import UUID

from fastapi import Query, Request, Response
from fastapi.responses import HTMLResponse

from primary_service.evidence import audits
from primary_service.routes import ThisPrimary
from shared.db import orders
from shared.db.orders import OrderKind
from shared.units import from_microseconds, to_microseconds
from shared.web import audit_report
from shared.web.problems import BODY_ERRORS, answers
from shared.web.requests import Cursor, api_router
from shared.wire.audits import Audit, AuditRequest, Reverification
from shared.wire.blobs import LONGEST_WAIT, Page
from shared.wire.errors import FENCE_ERRORS, GeoblobError
from shared.wire.recovery import RedoRequest

router = api_router("Audits")

Wait = Annotated[float, Query(ge=0, le=LONGEST_WAIT, description="Seconds to wait for the audit's end.")]
_BEGINNING = (*BODY_ERRORS, *FENCE_ERRORS, "unknown_type")


@router.post(
    "/audits",
    response_description="The audit has finished.",
    responses={202: {"model": Audit, "description": "It goes on."}, **answers(*_BEGINNING, "too_busy")},
)
async def begin_audit(
    request: Request, site: ThisPrimary, response: Response, body: AuditRequest | None = None, wait: Wait = 50
) -> Audit:
    """Have every site account for its verified copies of the blobs that are live now."""
    audit = await audits.audit_within(site, await audits.begin_audit(site, body or AuditRequest(), request.user), wait)
    response.status_code = 200 if audit.finished_at else 202
    return audit


@router.get("/audits", responses=answers("invalid_cursor"))
async def list_audits(
    site: ThisPrimary, cursor: Cursor = None, limit: Annotated[int, Query(ge=1, le=100)] = 20
) -> Page[Audit]:
    """Newest first."""
    if cursor and not re.fullmatch("[0-9]{1,17}", cursor):
        raise GeoblobError("invalid_cursor", "The cursor is not a `next_cursor` of this listing.")
    found = await orders.latest(site.db, OrderKind.AUDIT, limit + 1, from_microseconds(int(cursor)) if cursor else None)
    items = [await audits.audit_within(site, order.id, 0) for order in found[:limit]]
    return Page(items=items, next_cursor=str(to_microseconds(found[limit - 1].created_at)) if found[limit:] else None)


@router.get("/audits/{id}", responses=answers("not_found"))
async def get_audit(site: ThisPrimary, id: UUID, wait: Wait = 0) -> Audit:
    return await audits.audit_within(site, id, wait)


@router.get("/audits/{id}/report", response_class=HTMLResponse, responses=answers("not_found"))
async def get_audit_report(site: ThisPrimary, id: UUID) -> Response:
    """The audit as one HTML file, for a reader who does not know geoblob."""
    return audit_report.render(await audits.audit_within(site, id, 0))


@router.post("/reverifications", status_code=202, responses=answers(*_BEGINNING, "not_found"))
async def reverify_all_sites(request: Request, site: ThisPrimary, body: RedoRequest | None = None) -> Reverification:
    """Have every site read these blobs again."""
    return await audits.reverification(site, await audits.begin_reverify(site, body or RedoRequest(), request.user))


@router.get("/reverifications/{id}", responses=answers("not_found"))
async def get_reverification(site: ThisPrimary, id: UUID) -> Reverification:
    """How far each site has got."""
    return await audits.reverification(site, id)
