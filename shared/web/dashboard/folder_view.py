"""The page that browses a type by folders, with how much each holds."""

import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from fastapi import APIRouter, Request, Response

from shared.db.folders import folder_page, sum_of
from shared.site import Site
from shared.web.dashboard.rendering import render_list
from shared.web.requests import GuardedRoute, ThisSite
from shared.web.scopes import needs
from shared.wire.access import Grant, Scope
from shared.wire.blobs import Page
from shared.wire.folders import FolderEntry, folder_named
from shared.wire.keys import TypeRef

router = APIRouter(include_in_schema=False, route_class=GuardedRoute)

_PAGE_SIZE = 50
_COUNTED_UP_TO = 50_000
"""How many blobs a page reads for its total, and as many again for its rows, unless it is asked to count all."""


class Tally(NamedTuple):
    blobs: int
    bytes: int
    is_whole: bool
    """If not, the folder holds at least this much."""


class Crumb(NamedTuple):
    name: str
    prefix: str
    is_open: bool
    """Whether the viewer may list it."""


@router.get("/folders")
@needs(Scope.READ, checks_names=True)
async def folders(
    request: Request, site: ThisSite, type: TypeRef = "", prefix: str = "", cursor: str = "", count_all: bool = False
) -> Response:
    """Without a type, the types that the token may read are the folders."""
    grant: Grant = request.auth
    status, folder = await site.status(), folder_named(prefix if type and prefix else grant.prefix)
    most = math.inf if count_all else _COUNTED_UP_TO
    if type:
        grant.require(type, folder)
        page = await folder_page(site.catalog, type, folder, cursor, _PAGE_SIZE)
        total = await _tally(site, type, folder, most)
    else:
        visible = (name for name in status.types if grant.covers(name, folder))
        page, total = Page(items=[FolderEntry(type=name, key=folder, blob=None) for name in visible]), None
    shown = {
        "status": status,
        "query": {"type": type, "prefix": folder} if type else {},
        "crumbs": [*_crumbs(grant, type, folder)] if type else [],
        "total": total,
        "tallies": await _tallies(site, page.items, math.inf if total and total.is_whole else most),
        "counted_at": datetime.now(UTC) if count_all else None,
    }
    return render_list(request, "folders", page, cursor, **shown)


async def _tallies(site: Site, entries: Sequence[FolderEntry], most: float) -> dict[tuple[str, str], Tally]:
    """Count the folders among the entries. Each gets an equal share of what those before it have left of `most`."""
    folders = [(entry.type, entry.key) for entry in entries if not entry.blob]
    tallies = {}
    for index, (type, folder) in enumerate(folders):
        tallies[type, folder] = tally = await _tally(site, type, folder, max(most / (len(folders) - index), 1))
        most -= tally.blobs
    return tallies


async def _tally(site: Site, type: str, folder: str, most: float) -> Tally:
    found = await sum_of(site.db, type, folder, most + 1)  # one more, so that exactly `most` is known to be all
    return Tally(found.count, found.bytes, found.count <= most)


def _crumbs(grant: Grant, type: str, folder: str) -> Iterator[Crumb]:
    yield Crumb(type, "", grant.covers(type, ""))
    prefix = ""
    for name in folder.split("/")[:-1]:
        prefix += f"{name}/"
        yield Crumb(name, prefix, grant.covers(type, prefix))
