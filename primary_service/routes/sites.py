"""Managing the secondaries."""

from fastapi import Request

from primary_service.db import sites
from primary_service.routes import ThisPrimary
from shared.db import events
from shared.db.cursors import page_by_name
from shared.tokens import hash_token, new_token
from shared.web.problems import BODY_ERRORS, answers
from shared.web.requests import DEFAULT_LIMIT, Cursor, Limit, api_router
from shared.wire.access import Rotation
from shared.wire.admin import ControlsChange, NewSite, RegisteredSite, SiteRequest
from shared.wire.blobs import Page
from shared.wire.errors import FENCE_ERRORS, GeoblobError
from shared.wire.events import Kind

router = api_router("Sites")


@router.post("/sites", status_code=201, responses=answers(*BODY_ERRORS, *FENCE_ERRORS, "site_exists"))
async def add_site(request: Request, site: ThisPrimary, body: SiteRequest) -> NewSite:
    """Register a secondary. Its token is shown this once."""
    if body.name == site.name:
        raise GeoblobError("site_exists", f"{body.name} is the primary's own name. Choose another.")
    token = new_token()
    async with site.administering() as connection:
        await events.record(connection, Kind.SITE_ADDED, request.user, **body.model_dump())
        return _with_token(request, site, await sites.add(connection, body, hash_token(token)), token)


@router.get("/sites", responses=answers("invalid_cursor"))
async def list_sites(site: ThisPrimary, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT) -> Page[RegisteredSite]:
    return page_by_name(await sites.listed(site.db), cursor, limit)


@router.patch("/sites/{name}", responses=answers(*BODY_ERRORS, *FENCE_ERRORS, "not_found", "unknown_type"))
async def control_site(request: Request, site: ThisPrimary, name: str, body: ControlsChange) -> RegisteredSite:
    """Pause or resume a secondary, choose what it copies, or limit its bandwidth. It follows at once."""
    for selector in (*body.include, *body.exclude):
        await site.catalog.check_type(selector.partition("/")[0])
    async with site.administering() as connection:
        await events.record(
            connection, Kind.SITE_CHANGED, request.user, name=name, **body.model_dump(exclude_unset=True)
        )
        return await sites.control(connection, name, body)


@router.post("/sites/{name}/prune", status_code=202, responses=answers("not_found", *FENCE_ERRORS))
async def prune_site(request: Request, site: ThisPrimary, name: str) -> RegisteredSite:
    """Have a secondary move the copies that are now excluded, by its filters or a type's switch, to its trash."""
    await site.sequence()  # so that every earlier write is in the feed before the order
    async with site.administering() as connection:
        await events.record(connection, Kind.SITE_PRUNED, request.user, name=name)
        return await sites.prune(connection, name)


@router.post("/sites/{name}/rotate", responses=answers(*BODY_ERRORS, *FENCE_ERRORS, "not_found"))
async def rotate_site_token(request: Request, site: ThisPrimary, name: str, body: Rotation | None = None) -> NewSite:
    """Give a secondary a new token. The old one works until the overlap ends."""
    token, overlap = new_token(), (body or Rotation()).overlap
    async with site.administering() as connection:
        await events.record(connection, Kind.SITE_ROTATED, request.user, name=name, overlap=overlap)
        return _with_token(request, site, await sites.rotate(connection, name, hash_token(token), overlap), token)


@router.delete("/sites/{name}", status_code=204, responses=answers("not_found", *FENCE_ERRORS))
async def remove_site(request: Request, site: ThisPrimary, name: str) -> None:
    """Revoke a secondary's token. Its copies stay where they are."""
    async with site.administering() as connection:
        await sites.remove(connection, name)
        await events.record(connection, Kind.SITE_REMOVED, request.user, name=name)


def _with_token(request: Request, site: ThisPrimary, registered: RegisteredSite, token: str) -> NewSite:
    primary_url = site.settings.public_url or str(request.base_url).rstrip("/")
    return NewSite(**registered.model_dump(), token=token, primary_url=primary_url)
