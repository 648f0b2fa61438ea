"""The FastAPI application that both roles start from."""

from collections.abc import Callable, Sequence

from fastapi import APIRouter, FastAPI
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline

from shared import VERSION
from shared.site import Site
from shared.upkeep.lifespan import Loop, running
from shared.upkeep.unknown_files import UnknownFiles
from shared.web import (
    api_docs,
    contents,
    download,
    events,
    folders,
    links,
    listings,
    metrics,
    recovery,
    s3_keys,
    status,
)
from shared.web.auth import STATIC_PATH, Authenticate, Gate
from shared.web.caching import ForbidCaching
from shared.web.dashboard import login, pages, rendering
from shared.web.doors import Door, Doors
from shared.web.problems import answer_errors_with_problems

_INTRODUCTION = """
Press **Authorize** and paste a token. A site's own admin token is in `admin-token` in its folder.

The same address serves S3, Git LFS at `/lfs/REPO`, and the blobs of public types at `/TYPE/KEY`.
"""


def build_app(
    site: Site,
    routers: Sequence[APIRouter],
    loops: Callable[[], Sequence[Loop]],
    authenticate: Authenticate,
    doors: Sequence[Door],
    busiest: Sequence[APIRouter] = (),
) -> FastAPI:
    """A request is matched against one router after another, so those that are `busiest` go first."""
    unknown_files = UnknownFiles(site)
    app = FastAPIOffline(
        title=f"geoblob {site.role}",
        version=VERSION,
        description=_INTRODUCTION,
        lifespan=lambda _: running(site, unknown_files, loops),
        servers=[{"url": "."}],
        static_url=api_docs.ASSETS_PATH,
        docs_url=None,
        redoc_url=None,  # it loads a remote logo
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.site, app.state.unknown_files = site, unknown_files
    common = [download.router, contents.router, listings.blobs, listings.checksums, status.router, status.probes]
    common += [listings.versions, recovery.trash, recovery.healing, listings.types, links.router, s3_keys.router]
    common += [folders.router, events.router]
    every = [*common, *routers, metrics.router, pages.router, login.router, api_docs.router]
    app.openapi_tags = [{"name": tag} for tag in dict.fromkeys(tag for router in every for tag in router.tags)]
    for router in sorted(every, key=lambda router: not any(router is first for first in busiest)):
        app.include_router(router)
    app.mount(f"{STATIC_PATH}/dashboard", StaticFiles(directory=rendering.STATIC_FOLDER))
    app.state.traffic = metrics.Traffic()
    app.add_middleware(Gate, site=site, authenticate=authenticate, refuse=rendering.refusal)
    app.add_middleware(Doors, doors=doors)
    app.add_middleware(ForbidCaching)
    app.add_middleware(metrics.CountTraffic, traffic=app.state.traffic)
    answer_errors_with_problems(app, rendering.refusal)
    api_docs.document_the_gate(app)
    return app
