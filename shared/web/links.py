"""Making links."""

import math
import time
from datetime import UTC, datetime

from fastapi import Request

from shared.web.addresses import base_url
from shared.web.problems import BODY_ERRORS, answers
from shared.web.requests import ThisSite, api_router
from shared.web.scopes import needs
from shared.web.signed_links import link_to
from shared.wire.access import Scope
from shared.wire.keys import check_key
from shared.wire.links import Link, LinkRequest

router = api_router("Blobs")


@router.post("/links", responses=answers(*BODY_ERRORS, "unknown_type"))
@needs(Scope.READ, checks_names=True)
async def make_link(request: Request, site: ThisSite, body: LinkRequest) -> Link:
    """A link that lets anyone download or upload one key, as the caller could. The key need not have a blob yet."""
    request.auth.require(body.type, check_key(body.key))
    request.auth.require_scope(Scope.CREATE if body.method == "PUT" else Scope.READ)
    await site.catalog.check_type(body.type)
    expires = math.ceil(time.time()) + body.expires_in
    link = link_to(body.type, body.key, body.method, expires, request.scope["token_hash"])
    return Link(url=base_url(site, request) + link, expires_at=datetime.fromtimestamp(expires, UTC))
