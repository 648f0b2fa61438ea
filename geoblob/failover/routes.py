"""Promoting and following. Both roles have these routes."""

from typing import Annotated

from fastapi import Depends, Request

from geoblob.failover import following, promotion
from primary_service.site import Primary
from secondary_service.site import Secondary
from shared.web.problems import BODY_ERRORS, answers
from shared.web.requests import api_router, site_of
from shared.wire.errors import FENCE_ERRORS
from shared.wire.failover import Following, FollowRequest, PromoteRequest, Promotion

router = api_router("Failover")

EitherSite = Annotated[Primary | Secondary, Depends(site_of)]


@router.post("/promote", responses=answers(*BODY_ERRORS, *FENCE_ERRORS, "not_ready", "primary_unreachable"))
async def promote(request: Request, site: EitherSite, body: PromoteRequest | None = None) -> Promotion:
    """Make this site the primary. Without `force`, the old one hands over and follows, and no write is lost."""
    body = body or PromoteRequest()
    report = await promotion.promote(site, body, request.user)
    if report.promoted:
        request.app.state.outdated.set()
    return report


@router.post("/follow", responses=answers(*BODY_ERRORS, "cannot_follow", "not_ready", "failover_in_progress"))
async def follow(request: Request, site: EitherSite, body: FollowRequest) -> Following:
    """Make this site, a secondary or a former primary, follow that primary. It keeps the bytes that it has."""
    followed = await following.follow(site, body.primary_url, body.site_token, request.user)
    request.app.state.outdated.set()
    return followed
