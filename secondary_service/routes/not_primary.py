"""The primary's routes, passed on to it or answered with where to go instead."""

from fastapi import Request, Response

from secondary_service.forwarding import forward, may_forward
from secondary_service.routes import ThisSecondary
from shared.web.requests import api_router
from shared.web.scopes import needs
from shared.web.signed_links import is_link
from shared.wire.access import Scope
from shared.wire.errors import GeoblobError
from shared.wire.replication import REPLICATION_PATH

router = api_router("Primary only")

_EVIDENCE = ("audits", "reverifications", "webhooks")
_PRIMARY_ONLY = {
    "/blobs/{rest:path}": ["PUT", "POST", "DELETE"],
    "/streams/{rest:path}": ["PUT"],
    "/batches/{type}": ["POST"],
    "/holdings": ["POST"],
    "/touch": ["POST"],
    "/copy": ["POST"],
    "/move": ["POST"],
    "/locks": ["POST"],
    "/trash": ["POST"],
    "/trash/preview": ["POST"],
    "/trash/restore": ["POST"],
    "/types/{name}": ["PUT", "PATCH"],
    "/sites": ["GET", "POST"],
    "/sites/{rest:path}": ["POST", "PATCH", "DELETE"],
    "/tokens": ["GET", "POST"],
    "/tokens/{rest:path}": ["POST", "DELETE"],
    "/wait": ["POST"],
    **{f"/{name}": ["GET", "POST"] for name in _EVIDENCE},
    **{f"/{name}/{{rest:path}}": ["GET", "POST", "DELETE"] for name in _EVIDENCE},
    "/replication/{rest:path}": ["GET", "POST", "DELETE"],
}


@needs(Scope.MONITOR)  # the primary checks the rest
async def forward_or_refuse(request: Request, site: ThisSecondary) -> Response:
    """A link works at every site, so its upload is always passed on."""
    is_wanted = site.settings.forward_writes or is_link(request)
    if is_wanted and may_forward(request) and not request.scope["path"].startswith(REPLICATION_PATH):
        return await forward(site, request)
    url = site.upstream.url
    raise GeoblobError("not_primary", f"This site is a secondary. Send that to the primary, {url}.", primary_url=url)


for path, methods in _PRIMARY_ONLY.items():
    router.add_api_route(path, forward_or_refuse, methods=methods, include_in_schema=False)
