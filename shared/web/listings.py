"""Listings of blobs, versions, checksums and types."""

from collections.abc import AsyncGenerator, AsyncIterator
from typing import Annotated, Literal

from fastapi import Query, Request, Response

from shared.db.as_of import page_then
from shared.db.cursors import page_by_name
from shared.db.history import versions_page
from shared.db.inventory import entries_of, inventory_page
from shared.db.key_walk import KeyRange
from shared.db.lifecycle import details_of
from shared.db.tables import states
from shared.web.problems import BODY_ERRORS, answers
from shared.web.requests import DEFAULT_LIMIT, AsOf, Cursor, Key, Limit, Paging, ThisSite, TypeName, api_router
from shared.web.scopes import needs
from shared.web.streaming import Stream
from shared.wire.access import Scope
from shared.wire.admin import BlobType
from shared.wire.blobs import Blob, Checksum, InventoryEntry, Page, SiteTime, VerificationState, manifest_line
from shared.wire.files import FileEntry, Lookup
from shared.wire.keys import check_any_key
from shared.wire.versions import Version

blobs = api_router("Blobs")
versions = api_router("Versions")
checksums = api_router("Checksums")
types = api_router("Types")

LISTING_ANSWERS = answers("unknown_type", "invalid_cursor")
LOOKUP_ANSWERS = answers("unknown_type", "not_found", "blob_unavailable")
_MANIFEST_EXAMPLE = "5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03  hello.txt\n"


@blobs.get("/blobs/{type}", response_model=Page[Blob], responses=LISTING_ANSWERS)
@needs(Scope.READ)
async def list_blobs(site: ThisSite, type: TypeName, paging: Paging, as_of: AsOf = None) -> Page[Blob] | Response:
    """Live blobs, in byte order of key. With `as_of`, one whose bytes this site no longer has is `"missing": true`."""
    if not as_of:
        return await site.catalog.page(Blob, type, paging.prefix, paging.cursor, paging.limit)
    page = await page_then(site.catalog, type, paging.prefix, as_of, paging.cursor, paging.limit)
    return Response(page.model_dump_json(), media_type="application/json")


@versions.get("/versions/{type}", responses=LISTING_ANSWERS)
@needs(Scope.READ)
async def list_versions(
    site: ThisSite,
    type: TypeName,
    paging: Paging,
    exact: Annotated[bool, Query(description="Take `prefix` as one key.")] = False,
    trash: Annotated[bool, Query(description="Also list what this site has in its trash.")] = False,
) -> Page[Version]:
    """Each key's live blob and versions, newest first, with who wrote and who deleted each, and its lock."""
    keys = KeyRange.of(key=paging.prefix) if exact else KeyRange.of(prefix=paging.prefix)
    return await versions_page(site.catalog, type, keys, paging.cursor, paging.limit, trash=trash)


@blobs.get("/inventory/{type}", response_model=Page[InventoryEntry], responses=LISTING_ANSWERS)
@needs(Scope.READ)
async def list_inventory(site: ThisSite, type: TypeName, paging: Paging) -> Response:
    """Live blobs in brief, for comparing with a folder: `[key, size, modified_at in microseconds, sha256, sound]`."""
    await site.catalog.check_type(type)
    page = await inventory_page(site.db, type, paging.prefix, paging.cursor, paging.limit, files=False)
    return Response(page, media_type="application/json")


@blobs.get("/files/{type}", response_model=Page[FileEntry], responses=LISTING_ANSWERS)
@needs(Scope.READ)
async def list_files(site: ThisSite, type: TypeName, paging: Paging) -> Response:
    """The inventory, with two more fields: the attribute `file`, and the ETag that S3 gave the blob or its source."""
    await site.catalog.check_type(type)
    page = await inventory_page(site.db, type, paging.prefix, paging.cursor, paging.limit, files=True)
    return Response(page, media_type="application/json")


@blobs.post("/files", response_model=Page[FileEntry], responses=answers(*BODY_ERRORS, "unknown_type"))
@needs(Scope.READ, checks_names=True)
async def look_up_files(request: Request, site: ThisSite, body: Lookup) -> Response:
    """The same entries, for those of these keys that have a blob."""
    request.auth.require(body.type, request.auth.prefix)
    for key in body.keys:
        request.auth.require(body.type, check_any_key(key))
    await site.catalog.check_type(body.type)
    return Response(await entries_of(site.db, body.type, body.keys), media_type="application/json")


@checksums.get("/checksums/{type}/{key:path}", responses=LOOKUP_ANSWERS)
@needs(Scope.READ)
async def get_checksum(site: ThisSite, type: TypeName, key: Key) -> Checksum:
    """The blob, with what this site last found when it read its copy."""
    return await site.catalog.find(Checksum, type, key)


@checksums.get(
    "/checksums/{type}",
    response_model=Page[Checksum],
    responses={200: {"content": {"text/plain": {"example": _MANIFEST_EXAMPLE}}}, **LISTING_ANSWERS},
)
@needs(Scope.READ)
async def list_checksums(
    site: ThisSite,
    type: TypeName,
    paging: Paging,
    verification_state: VerificationState | None = None,
    verified_before: SiteTime | None = None,
    format: Annotated[
        Literal["json", "sha256sum"],
        Query(description="`sha256sum` streams all of this site's verified copies, for `sha256sum -c`."),
    ] = "json",
) -> Page[Checksum] | Response:
    """Live blobs with this site's verification columns, in byte order of key."""
    row = states.c
    only = []
    if verification_state:
        only.append(row.verification_state == verification_state)
    if verified_before:
        only.append(row.verified_at < verified_before)
    if format == "json":
        return await site.catalog.page(Checksum, type, paging.prefix, paging.cursor, paging.limit, *only)
    lines = _manifest(site.catalog.pages(Blob, type, paging.prefix, *only, row.verified_at.is_not(None)))
    return await Stream.of(lines, {"Content-Type": "text/plain; charset=utf-8"})


@types.get("/types", responses=answers("invalid_cursor"))
@needs(Scope.MONITOR)
async def list_types(site: ThisSite, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT) -> Page[BlobType]:
    return page_by_name([details_of(type) for type in await site.catalog.types()], cursor, limit)


async def _manifest(pages: AsyncIterator[list[Blob]]) -> AsyncGenerator[bytes]:
    async for page in pages:
        yield "".join(manifest_line(blob.sha256, blob.key) for blob in page).encode()
