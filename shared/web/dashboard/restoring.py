"""The page that restores a folder to a time. It checks the form; its script has the API preview and restore."""

from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter, Request, Response

from shared.site import Site
from shared.web.dashboard.rendering import render
from shared.web.dashboard.summary import may_restore
from shared.web.requests import GuardedRoute, ThisSite
from shared.web.scopes import needs
from shared.wire.access import Grant, Scope
from shared.wire.errors import GeoblobError
from shared.wire.keys import TypeRef, check_prefix

router = APIRouter(include_in_schema=False, route_class=GuardedRoute)


@router.get("/restore")
@needs(Scope.READ, checks_names=True)
async def restore(request: Request, site: ThisSite, type: TypeRef = "", prefix: str = "", at: str = "") -> Response:
    status, grant = await site.status(), request.auth
    shown = {
        "status": status,
        "types": [name for name in status.types if grant.covers(name, grant.prefix)],
        "query": {"type": type, "prefix": prefix or grant.prefix, "at": at},
        "may_restore": may_restore(status, grant),
        "now": datetime.now(UTC),
    }
    try:
        chosen = await _chosen(site, grant, type, prefix or grant.prefix, at) if type and at else None
    except GeoblobError as error:
        return render(request, "restore", error.status, chosen=None, error=error, **shown)
    return render(request, "restore", chosen=chosen, error=None, **shown)


async def _chosen(site: Site, grant: Grant, type: str, prefix: str, at: str) -> dict[str, Any]:
    grant.require(type, prefix)
    return {"type": await site.catalog.type_named(type), "prefix": check_prefix(prefix), "time": _parse_time(at)}


def _parse_time(text: str) -> datetime:
    """A time as the pages write it, or in ISO 8601. Without an offset it is in UTC."""
    try:
        time = datetime.fromisoformat(text.strip().removesuffix("UTC").rstrip())
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        detail = f"{text[:80]!r} is not a time. Write it as 2030-01-31 12:00:00, in UTC or with an offset like +02:00."
        raise GeoblobError("invalid_request", detail) from None
