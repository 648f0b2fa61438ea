"""The primary's routes, answered with where to go instead."""

from secondary_service.routes import ThisSecondary
from shared.web.requests import api_router
from shared.web.scopes import needs
from shared.wire.access import Scope
from shared.wire.errors import GeoblobError

router = api_router("Primary only")

_PRIMARY_ONLY = {
    "/blobs/{rest:path}": ["PUT", "POST", "DELETE"],
    "/streams/{rest:path}": ["PUT"],
    "/touch": ["POST"],
    "/locks": ["POST"],
    "/trash": ["POST"],
    "/trash/restore": ["POST"],
    "/types/{name}": ["PUT", "PATCH"],
    "/sites": ["GET", "POST"],
    "/sites/{rest:path}": ["POST", "PATCH", "DELETE"],
    "/tokens": ["GET", "POST"],
    "/tokens/{rest:path}": ["POST", "DELETE"],
    "/wait": ["POST"],
    "/replication/{rest:path}": ["GET", "POST", "DELETE"],
}


@needs(Scope.MONITOR)
async def refuse(site: ThisSecondary) -> None:
    url = site.upstream.url
    raise GeoblobError("not_primary", f"This site is a secondary. Send that to the primary, {url}.", primary_url=url)


for path, methods in _PRIMARY_ONLY.items():
    router.add_api_route(path, refuse, methods=methods, include_in_schema=False)
