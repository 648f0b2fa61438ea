"""Whether the site is alive, ready and in order."""

from typing import Annotated

from fastapi import APIRouter, Query

from shared.web.problems import STORE_ERRORS, answers
from shared.web.requests import ThisSite, api_router
from shared.web.scopes import needs
from shared.wire.access import Scope
from shared.wire.errors import GeoblobError
from shared.wire.status import Role, Status

router = api_router("Status")
probes = APIRouter(tags=["Status"])


@router.get("/status", responses=answers())
@needs(Scope.MONITOR)
async def get_status(
    site: ThisSite,
    refresh: Annotated[bool, Query(description="A secondary first asks the primary where the feed ends.")] = False,
) -> Status:
    """Exact counts per type, and the problems that make the site unhealthy."""
    return await site.status(refresh=refresh)


@probes.head("/healthz", include_in_schema=False)
@probes.get("/healthz")
async def is_alive() -> dict[str, str]:
    return {"status": "alive"}


@probes.head("/readyz", include_in_schema=False)
@probes.get("/readyz", responses=answers("invalid_request", "database_unavailable", *STORE_ERRORS, common=False))
async def is_ready(
    site: ThisSite, role: Annotated[Role | None, Query(description="`primary` is for where writes are taken.")] = None
) -> dict[str, str]:
    """Whether the site's own database and store are usable, whatever the state of other sites."""
    try:
        if role and role != site.role:
            raise GeoblobError("not_ready", "It has another role.")
        if role:
            await site.refuse_if_fenced()
        await site.require_writable()
        await site.store.check()
    except GeoblobError as error:  # this route is open, and the detail names addresses and paths
        raise GeoblobError(
            error.code, "The site is not ready; its status and log say why.", status=max(error.status, 503)
        ) from error
    return {"status": "ready"}
