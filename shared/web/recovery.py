"""What is wrong, what is in the trash, and asking for work to be done again."""

from typing import Annotated
from uuid import UUID

from fastapi import Path, Query, Request, Response

from shared.db.failures import failure_groups
from shared.db.overridden import with_example
from shared.db.requests import Redo
from shared.db.trash import find_in_trash, trash_page
from shared.upkeep import marker, redo
from shared.web import download
from shared.web.listings import LISTING_ANSWERS
from shared.web.problems import BODY_ERRORS, STORE_ERRORS, answers
from shared.web.requests import Paging, ThisSite, TypeName, api_router
from shared.web.scopes import needs
from shared.wire.access import Scope
from shared.wire.blobs import MAX_PAGE, Page, SiteTime
from shared.wire.events import Kind
from shared.wire.failures import Cause, Failures
from shared.wire.recovery import Queued, RedoRequest, TrashedBlob
from shared.wire.status import SiteProblem, sites_in

trash = api_router("Trash")
healing = api_router("Healing")

SELECTION_ANSWERS = answers(*BODY_ERRORS, "unknown_type")


@trash.get("/trash/{type}", responses=LISTING_ANSWERS)
@needs(Scope.READ)
async def list_trash(
    site: ThisSite, type: TypeName, paging: Paging, deleted_since: SiteTime | None = None
) -> Page[TrashedBlob]:
    """Deleted and replaced blobs whose bytes this site still has, in byte order of key."""
    return await trash_page(site.catalog, type, paging.prefix, paging.cursor, paging.limit, deleted_since)


@trash.get("/trash/{type}/{id}", response_class=Response, responses=download.CONTENT_ANSWERS)
@needs(Scope.READ, checks_names=True)
async def download_from_trash(request: Request, site: ThisSite, type: TypeName, id: UUID) -> Response:
    """The bytes of a blob in this site's trash."""
    request.auth.require(type, request.auth.prefix)
    blob = await find_in_trash(site.catalog, type, id)
    request.auth.require(type, blob.key)
    return await download.serve(request, site, blob, local=True)


@healing.get("/failures", responses=answers())
@needs(Scope.READ)
async def list_failures(
    request: Request,
    site: ThisSite,
    limit: Annotated[int, Query(ge=0, le=MAX_PAGE, description="How many blobs to name for each cause.")] = 10,
) -> Failures:
    """This site's failing blobs, grouped by cause."""
    await (unknown_files := request.app.state.unknown_files).refresh()
    groups = await failure_groups(site.db, limit)
    here, *secondaries = sites_in(await site.status())
    advice = {problem.code: problem.message for problem in here.problems}  # the status knows if the site is paused
    for group in groups:
        group.message = advice.get(group.code, group.message)
    problems = [await with_example(site.db, each) for each in here.problems if each.code not in set(Cause)]
    for other in secondaries:
        problems += [SiteProblem(code=each.code, message=f"At {other.name}: {each.message}") for each in other.problems]
    return Failures(items=groups, problems=problems, unknown_files=unknown_files.names[:limit])


@healing.post("/reverify", status_code=202, responses=SELECTION_ANSWERS)
async def reverify(request: Request, site: ThisSite, body: RedoRequest) -> Queued:
    """Read these blobs again now, past the page cache. They count as verified meanwhile."""
    queued = await redo.submit(site, Redo.REVERIFY, body)
    await site.record(Kind.REVERIFY_REQUESTED, request.user, **body.model_dump(exclude_defaults=True))
    return queued


@healing.get("/requests/{id}", responses=answers("not_found"))
async def get_request(site: ThisSite, id: Annotated[int, Path(ge=0, lt=2**53)]) -> Queued:
    """How far a reverify or resync that was not `done` at once has got."""
    return await redo.progress_of(site, id)


@healing.post("/store/accept", status_code=204, responses=answers(*STORE_ERRORS))
async def accept_store(request: Request, site: ThisSite) -> None:
    """Take a folder without a marker as this site's new store, and have it refilled from the other sites."""
    await marker.checkpoint(site, accept_empty=True)
    await site.record(Kind.STORE_ACCEPTED, request.user)
