"""Looking around as in a file system: one level of a folder, its sums, and all about one blob."""

from typing import Annotated

from fastapi import Query

from shared.db.folders import folder_page, usage_of
from shared.web.problems import answers
from shared.web.requests import DEFAULT_LIMIT, Cursor, Key, Limit, ThisSite, TypeName, api_router
from shared.web.scopes import needs
from shared.wire.access import Scope
from shared.wire.blobs import MAX_PAGE, Page
from shared.wire.folders import FolderEntry, Stat, Usage

router = api_router("Folders")

Folder = Annotated[str, Query(description="A folder. Without a last slash, it also matches the blob of that name.")]


@router.get("/folders/{type}", responses=answers("unknown_type", "invalid_cursor", "blob_unavailable"))
@needs(Scope.READ)
async def list_folder(
    site: ThisSite,
    type: TypeName,
    prefix: Folder = "",
    starts_with: Annotated[str, Query(description="Only the names in the folder that start with this.")] = "",
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[FolderEntry]:
    """The live blobs and the folders that lie directly in a folder, in byte order."""
    return await folder_page(site.catalog, type, prefix, cursor, limit, starts_with)


@router.get("/usage/{type}", responses=answers("unknown_type", "blob_unavailable"))
@needs(Scope.READ)
async def get_usage(
    site: ThisSite,
    type: TypeName,
    prefix: Folder = "",
    limit: Annotated[int, Query(ge=0, le=MAX_PAGE, description="How many folders to name.")] = DEFAULT_LIMIT,
) -> Usage:
    """How many live blobs and bytes a folder holds, and each folder in it. It takes longer the more there are."""
    return await usage_of(site.catalog, type, prefix, limit)


@router.get("/stat/{type}/{key:path}", responses=answers("unknown_type", "not_found", "blob_unavailable"))
@needs(Scope.READ)
async def get_stat(site: ThisSite, type: TypeName, key: Key) -> Stat:
    """The key's blob, with its lock and with what this site last found when it read its copy."""
    return await site.catalog.find(Stat, type, key)
