"""The secondaries' routes, answered with where to go instead."""

from shared.web.requests import api_router
from shared.web.scopes import needs
from shared.wire.access import Scope
from shared.wire.errors import GeoblobError

router = api_router("Secondary only")


@needs(Scope.MONITOR)
async def refuse() -> None:
    raise GeoblobError("not_found", "This site is the primary, and only a secondary has that. Ask a secondary.")


for path in ("/resync", "/stranded", "/stranded/{rest:path}", "/registry/{rest:path}"):
    router.add_api_route(path, refuse, methods=["GET", "POST"], include_in_schema=False)
