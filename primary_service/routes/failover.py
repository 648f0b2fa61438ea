"""What another site calls during a failover. Only site tokens open these routes."""

from fastapi import Depends, Request

from primary_service.replication import heartbeat, succession
from primary_service.routes import ThisPrimary
from primary_service.routes.replication import check_protocol
from shared.web.problems import BODY_ERRORS, answers
from shared.web.requests import api_router
from shared.wire.errors import FENCE_ERRORS
from shared.wire.failover import FenceRequest, Handover, Introduction, Standing, Succession

router = api_router("Replication", Depends(check_protocol))

_ERRORS = (*BODY_ERRORS, "unsupported_protocol")


@router.post("/replication/fence", status_code=204, responses=answers(*_ERRORS, *FENCE_ERRORS))
async def hold_writes(request: Request, site: ThisPrimary, body: FenceRequest) -> None:
    """Refuse writes for a while, so that the caller can drain the feed."""
    await succession.hold_writes(site, request.user, body.seconds)


@router.delete("/replication/fence", responses=answers("unsupported_protocol"))
async def resume_writes(request: Request, site: ThisPrimary) -> Standing:
    """Take writes again, unless the handover has been recorded."""
    await succession.resume_writes(site, request.user)
    return await succession.standing(site, request.user)


@router.post(
    "/replication/handover",
    responses=answers(*_ERRORS, *FENCE_ERRORS, "not_drained", "invalid_cursor", "foreign_primary", "unknown_history"),
)
async def hand_over(request: Request, site: ThisPrimary, body: Handover) -> Succession:
    """Stop taking writes for good, and give the caller the next term."""
    term = await succession.hand_over(site, request.user, body)
    status, roster = await site.status(), await heartbeat.roster(site)
    return Succession(term=term, roster=roster, restored_at=status.database_restored_at, now=status.as_of)


@router.post("/replication/introduction", responses=answers(*_ERRORS, "foreign_primary"))
async def meet(request: Request, site: ThisPrimary, body: Introduction) -> Standing:
    """Exchange terms with a site that has been promoted, or that means to follow. A higher epoch fences this site."""
    return await succession.meet(site, request.user, body)
