"""The pages about blobs: the search, one key with its history, and the trash."""

from typing import Any

from fastapi import APIRouter, Request, Response

from shared.db.history import versions_page
from shared.db.key_walk import KeyRange
from shared.db.search import CopyState, FoundBlob, Search, search_blobs, search_deleted, search_trash
from shared.db.trash import has_version_in_trash, preview_restore
from shared.site import Site
from shared.web.dashboard.rendering import render_list
from shared.web.dashboard.summary import may_restore
from shared.web.requests import GuardedRoute, ThisSite
from shared.web.scopes import needs
from shared.wire.access import Grant, Scope
from shared.wire.admin import TypeRecord
from shared.wire.blobs import Blob, Page
from shared.wire.errors import GeoblobError
from shared.wire.keys import TypeRef, check_prefix
from shared.wire.status import AnyStatus

router = APIRouter(include_in_schema=False, route_class=GuardedRoute)

_PAGE_SIZE = 50
_DELETED = "deleted"
_STATES = [*CopyState, _DELETED]


@router.get("/blobs")
@needs(Scope.READ, checks_names=True)
async def blobs(
    request: Request, site: ThisSite, type: TypeRef = "", q: str = "", state: str = "", cursor: str = ""
) -> Response:
    if state and state not in _STATES:
        raise GeoblobError("invalid_request", f"There is no state {state[:80]!r}. Use one of: {', '.join(_STATES)}.")
    status = await site.status()
    search = await _search_by(request.auth, site, status, type, q)
    if state == _DELETED:
        page: Page[Any] = await search_deleted(site.catalog, search, cursor, _PAGE_SIZE)
    else:
        page = await search_blobs(site.catalog, search, CopyState(state) if state else None, cursor, _PAGE_SIZE)
    shown = {"status": status, "search": search, "states": _STATES, "versioned": await _versioned(site, search)}
    return render_list(request, "blobs", page, cursor, query={"type": type, "q": q, "state": state}, **shown)


@router.get("/blob")
@needs(Scope.READ, checks_names=True)
async def blob(request: Request, site: ThisSite, type: TypeRef = "", key: str = "", cursor: str = "") -> Response:
    if not (type and key):
        raise GeoblobError("invalid_request", "The address of a blob's page needs its type and its key.")
    request.auth.require(type, key)
    history = await versions_page(site.catalog, type, KeyRange.of(key=key), cursor, _PAGE_SIZE, trash=True)
    status = await site.status()
    shown: dict[str, Any] = {
        "status": status,
        "name": f"{type}/{key}",
        "query": {"type": type, "key": key},
        "type": await site.catalog.type_named(type),
        "folder": _folder_of(key),
        "may_restore": may_restore(status, request.auth),
    }
    try:
        found, copy = [await site.catalog.find(view, type, key) for view in (FoundBlob, site.copy_view)]
    except GeoblobError as error:
        has_past = bool(history.items or cursor)
        # A key that only S3 can write is called invalid while it has no live blob.
        if error.code != "not_found" and not (error.code == "invalid_key" and has_past):
            raise
        in_trash = await has_version_in_trash(site.catalog, type, key)
        return render_list(request, "no_blob", history, cursor, 200 if has_past else 404, in_trash=in_trash, **shown)
    copy_fields = [name for name in site.copy_view.model_fields if name not in Blob.model_fields]
    return render_list(request, "blob", history, cursor, blob=found, copy=copy, copy_fields=copy_fields, **shown)


@router.get("/trash")
@needs(Scope.READ, checks_names=True)
async def trash(request: Request, site: ThisSite, type: TypeRef = "", q: str = "", cursor: str = "") -> Response:
    status, grant = await site.status(), request.auth
    search = await _search_by(grant, site, status, type, q)
    page = await search_trash(site.catalog, search, cursor, _PAGE_SIZE)
    allowed, versioned = may_restore(status, grant), await _versioned(site, search)
    # Where there are versions, a restore brings back more than the trash has. Those folders go back to a time.
    folders = [folder for folder in search.folders() if grant.covers(*folder) and folder[0] not in versioned]
    previews = [preview for folder in folders if allowed and (preview := await preview_restore(site.db, *folder))]
    shown = {"status": status, "search": search, "may_restore": allowed, "previews": previews, "versioned": versioned}
    return render_list(request, "trash", page, cursor, query={"type": type, "q": q}, **shown)


async def _search_by(grant: Grant, site: Site, status: AnyStatus, type: str, text: str) -> Search:
    """A search within what this token may see."""
    if type:
        grant.require(type, grant.prefix)
        await site.catalog.check_type(type)
    visible_types = [name for name in status.types if grant.covers(name, grant.prefix)]
    return Search(visible_types, grant.prefix, type, text.strip())


async def _versioned(site: Site, search: Search) -> dict[str, TypeRecord]:
    """The types of the search that may have versions, by name."""
    searched = search.searched_types
    return {type.name: type for type in await site.catalog.types() if type.has_versions and type.name in searched}


def _folder_of(key: str) -> str:
    """The key's folder, or nothing if that cannot be a prefix."""
    try:
        return check_prefix(key.rpartition("/")[0])
    except GeoblobError:
        return ""
