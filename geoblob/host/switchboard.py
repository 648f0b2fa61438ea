"""Serving a site in whichever role its database records, on one socket for the life of the process."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, aclosing, suppress

from fastapi import FastAPI
from sqlalchemy import select
from starlette.types import Receive, Scope, Send

import primary_service.app
import secondary_service.app
from geoblob.host.database import recorded_in
from geoblob.host.failover import duties, routes
from geoblob.host.remembered import remember
from primary_service.site import Primary
from shared.db.engine import Database
from shared.settings import Settings
from shared.site import Site
from shared.tasks import Bell, cancel_all, wait_for
from shared.web.problems import problem_response
from shared.wire.errors import GeoblobError
from shared.wire.status import Role
from shared.work.loops import Problems, repeat

_APPS = {Role.PRIMARY: primary_service.app.create_app, Role.SECONDARY: secondary_service.app.create_app}
_HOLD_REQUESTS_FOR = 10


def app_for(role: Role, settings: Settings) -> FastAPI:
    app = _APPS[role](settings)
    app.include_router(routes.router)
    app.state.outdated = asyncio.Event()
    return app


class Switchboard:
    """An ASGI application. Requests that arrive during a change of role wait for the new one."""

    def __init__(self, settings: Settings, url: str, started: Callable[[Site], None]) -> None:
        self._settings, self._url, self._started = settings, url, started
        self._running = AsyncExitStack()
        self._switched = Bell()

    @property
    def site(self) -> Site:
        site: Site = self._app.state.site
        return site

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._app.state.outdated.is_set():
            await wait_for(self._switched.listen(), _HOLD_REQUESTS_FOR)
        if self._app.state.outdated.is_set():
            error = GeoblobError("failover_in_progress", "The site is changing its role. Try again.")
            return await problem_response(error)(scope, receive, send)
        return await self._app(scope, receive, send)

    async def start(self, role: Role) -> None:
        app = app_for(role, self._settings)
        site = app.state.site
        site.url = self._url
        # The lifespan is entered here, because uvicorn would turn a failure to start into a traceback.
        await self._running.enter_async_context(app.router.lifespan_context(app))
        watch = repeat(
            lambda: _notice_a_change(app), site.problems, every=2 * site.settings.idle_pause, bell=site.reassigned
        )
        loops = [watch, remember(site), *(duties.loops_of(site) if isinstance(site, Primary) else ())]
        self._running.push_async_callback(cancel_all, [asyncio.create_task(loop) for loop in loops])
        self._app = app
        self._started(site)
        self._switched.ring()

    async def keep_current(self) -> None:
        problems = Problems()
        while True:
            await self._app.state.outdated.wait()
            self.site.begin_shutdown()
            try:
                await self.aclose()
                async with aclosing(Database(self._settings)) as db:
                    recorded = await recorded_in(db)
                if not recorded:
                    raise GeoblobError("database_unavailable", "The database no longer holds the site.")
                await self.start(recorded.role)
                problems.clear(self)
            except Exception as error:
                await asyncio.sleep(problems.note(self, error))

    async def aclose(self) -> None:
        await self._running.aclose()


async def _notice_a_change(app: FastAPI) -> None:
    site: Site = app.state.site
    with suppress(GeoblobError):  # the other loops report an outage
        try:
            [(reassignments,)] = await site.db.fetch(select(site.schema.identity.c.reassignments))
        except (GeoblobError, ValueError):  # the table is gone, or a later promotion has made it anew and empty
            reassignments = (await recorded_in(site.db) or site.identity).reassignments
        if reassignments != site.identity.reassignments:
            app.state.outdated.set()
