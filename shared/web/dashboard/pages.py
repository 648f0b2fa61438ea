"""The pages about whole sites: the overview and the failures."""

from fastapi import APIRouter, Request, Response

from shared.db import reports, samples
from shared.db.failures import failure_groups
from shared.web.dashboard import browsing, charts, evidence, folder_view, restoring
from shared.web.dashboard.rendering import render
from shared.web.dashboard.summary import Bar, Trouble, summary
from shared.web.requests import GuardedRoute, ThisSite
from shared.web.scopes import needs
from shared.wire.access import Scope
from shared.wire.status import Role, sites_in

router = APIRouter(include_in_schema=False, route_class=GuardedRoute)
router.include_router(browsing.router)
router.include_router(evidence.router)
router.include_router(folder_view.router)
router.include_router(restoring.router)


@router.get("/")
@needs(Scope.MONITOR)
async def overview(request: Request, site: ThisSite) -> Response:
    status, addresses = await site.status(), await reports.addresses(site.db)
    shown = {"summary": summary(status), "sites": sites_in(status), "addresses": addresses, "bar_of": Bar.of}
    secondaries = [each.name for each in sites_in(status) if each.role == Role.SECONDARY]
    day = charts.charts_of(await samples.of_the_last_day(site.db), secondaries)
    return render(request, "overview", status=status, charts=day, latest=await evidence.latest_at(site), **shown)


@router.get("/failures")
@needs(Scope.READ)
async def failures(request: Request, site: ThisSite) -> Response:
    status, *secondaries = sites_in(await site.status())
    troubles = [Trouble.of(status, ".", await failure_groups(site.db, 20))]
    if unhealthy := [other for other in secondaries if other.problems]:
        addresses = await reports.addresses(site.db)
        reported = await reports.reported_failures(site.db)
        troubles += [Trouble.of(other, addresses.get(other.name), reported.get(other.name, [])) for other in unhealthy]
    return render(request, "failures", status=status, troubles=troubles, unknown=request.app.state.unknown_files)
