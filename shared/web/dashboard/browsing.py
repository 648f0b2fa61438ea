"""The pages about blobs: the search, one blob, and the trash."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from shared.db.search import CopyState, FoundBlob, Search, search_blobs, search_trash
from shared.db.trash import has_version_in_trash, preview_restore
from shared.site import Site
from shared.web.dashboard.rendering import render
from shared.web.dashboard.summary import takes_writes
from shared.web.requests import GuardedRoute, ThisSite
from shared.web.scopes import needs
from shared.wire.access import Grant, Scope
from shared.wire.blobs import Blob, Page
from shared.wire.errors import GeoblobError
from shared.wire.keys import TypeRef
from shared.wire.status import AnyStatus

router = APIRouter(include_in_schema=False, route_class=GuardedRoute)

_PAGE_SIZE = 50


@router.get("/blobs")
@needs(Scope.READ, checks_names=True)
async def blobs(
    request: Request, site: ThisSite, type: TypeRef = "", q: str = "", state: str = "", cursor: str = ""
) -> Response:
    if state and state not in set(CopyState):
        raise GeoblobError("invalid_request", f"There is no state {state[:80]!r}. Use one of: {', '.join(CopyState)}.")
    status = await site.status()
    search = await _search_by(request.auth, site, status, type, q)
    page = await search_blobs(site.catalog, search, CopyState(state) if state else None, cursor, _PAGE_SIZE)
    query = {"type": type, "q": q, "state": state}
    return _list(request, "blobs", page, cursor, status=status, search=search, query=query, states=list(CopyState))


@router.get("/blob")
@needs(Scope.READ, checks_names=True)
async def blob(request: Request, site: ThisSite, type: TypeRef = "", key: str = "") -> Response:
    if not (type and key):
        raise GeoblobError("invalid_request", "The address of a blob's page needs its type and its key.")
    request.auth.require(type, key)
    in_trash = await has_version_in_trash(site.catalog, type, key)
    shown = {"status": await site.status(), "name": f"{type}/{key}", "in_trash": in_trash}
    try:
        found, copy = [await site.catalog.find(view, type, key) for view in (FoundBlob, site.copy_view)]
    except GeoblobError as error:
        if error.code != "not_found":
            raise
        return render(request, "no_blob", 404, **shown)
    copy_fields = [name for name in site.copy_view.model_fields if name not in Blob.model_fields]
    return render(request, "blob", blob=found, copy=copy, copy_fields=copy_fields, **shown)


@router.get("/trash")
@needs(Scope.READ, checks_names=True)
async def trash(request: Request, site: ThisSite, type: TypeRef = "", q: str = "", cursor: str = "") -> Response:
    status, grant = await site.status(), request.auth
    search = await _search_by(grant, site, status, type, q)
    page = await search_trash(site.catalog, search, cursor, _PAGE_SIZE)
    may_restore = takes_writes(status) and grant.has(Scope.WRITE)
    folders = [folder for folder in search.folders() if may_restore and grant.covers(*folder)]
    previews = [preview for folder in folders if (preview := await preview_restore(site.db, *folder))]
    shown = {"status": status, "search": search, "may_restore": may_restore, "previews": previews}
    return _list(request, "trash", page, cursor, query={"type": type, "q": q}, **shown)


async def _search_by(grant: Grant, site: Site, status: AnyStatus, type: str, text: str) -> Search:
    """A search within what this token may see."""
    if type:
        grant.require(type, grant.prefix)
        await site.catalog.check_type(type)
    visible_types = [name for name in status.types if grant.covers(name, grant.prefix)]
    return Search(visible_types, grant.prefix, type, text.strip())


def _list(request: Request, name: str, page: Page[Any], cursor: str, **values: Any) -> Response:
    """A later page whose rows have all gone leads back to the first, so that the list never looks empty by mistake."""
    if cursor and not page.items:
        return RedirectResponse(f"{name}?{request.url.remove_query_params('cursor').query}", 303)
    return render(request, name, page=page, cursor=cursor, **values)
