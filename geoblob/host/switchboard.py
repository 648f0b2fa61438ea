"""Serving a site in whichever role its database records, on one socket for the life of the process."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

from fastapi import FastAPI
from sqlalchemy import bindparam, select
from starlette.types import Message, Receive, Scope, Send

import primary_service.app
import secondary_service.app
from geoblob.failover import duties, routes
from geoblob.host.database import recorded_in
from geoblob.host.remembered import remember
from primary_service.site import Primary
from shared.db.engine import Database
from shared.db.role import RoleChanged
from shared.db.tables import identity
from shared.settings import Settings
from shared.site import Site
from shared.tasks import Wakeup, cancel_all, wait_for
from shared.web.problems import problem_response
from shared.wire.errors import GeoblobError
from shared.wire.status import Role
from shared.work.loops import Problems, repeat

_APPS = {Role.PRIMARY: primary_service.app.create_app, Role.SECONDARY: secondary_service.app.create_app}
_HOLD_REQUESTS_FOR = 10
_WORTH_REPEATING = (409, 503)
_LOOK_WITHIN = 1  # the read may have failed because the database is frozen
_REASSIGNED = select(identity.c.role).where(identity.c.reassignments != bindparam("known"))


def app_for(role: Role, settings: Settings) -> FastAPI:
    app = _APPS[role](settings)
    app.include_router(routes.router)
    app.state.outdated = asyncio.Event()
    return app


class _Generation:
    """One role's application, and the requests that it is answering."""

    def __init__(self, app: FastAPI) -> None:
        self.app = app
        self.site: Site = app.state.site
        self.outdated: asyncio.Event = app.state.outdated
        self._requests = 0
        self._answered = Wakeup()

    async def answer(self, scope: Scope, receive: Receive, send: Send) -> bool:
        """Answer a request. False, with nothing sent, for a read that has failed while the role was changing."""
        is_withheld = False

        async def send_unless_outdated(message: Message) -> None:
            nonlocal is_withheld
            if message.get("status") in _WORTH_REPEATING and scope["method"] in ("GET", "HEAD"):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.notice_a_change(), _LOOK_WITHIN)
                is_withheld = self.outdated.is_set()
            if not is_withheld:
                await send(message)

        self._requests += 1
        try:
            await self.app(scope, receive, send_unless_outdated)
        finally:
            self._requests -= 1
            self._answered.wake()
        return not is_withheld

    async def notice_a_change(self) -> None:
        with suppress(GeoblobError):  # the other loops report an outage
            if await self.site.db.fetch(_REASSIGNED, known=self.site.identity.reassignments):
                self.outdated.set()

    async def close_when_idle(self, resources: AsyncExitStack) -> None:
        async with resources:
            while self._requests:
                await self._answered.listen().wait()


class Switchboard:
    """An ASGI application. At a change of role, new requests wait for the new one and the others go on to their end."""

    def __init__(self, settings: Settings, url: str, started: Callable[[Site], None]) -> None:
        self._settings, self._url, self._started = settings, url, started
        self._running = AsyncExitStack()
        self._closing: set[asyncio.Task[None]] = set()
        self._switched = Wakeup()

    @property
    def site(self) -> Site:
        return self._current.site

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        as_received = dict(scope)
        while True:
            if self._current.outdated.is_set():
                await wait_for(self._switched.listen(), _HOLD_REQUESTS_FOR)
            if self._current.outdated.is_set():
                return await problem_response(RoleChanged())(scope, receive, send)
            if await self._current.answer(scope, receive, send):
                return None
            scope.clear()  # of the former role's route and caller
            scope.update(as_received)

    async def start(self, role: Role) -> None:
        new = _Generation(app := app_for(role, self._settings))
        site = new.site
        site.url = self._url
        # The lifespan is entered here, because uvicorn would turn a failure to start into a traceback.
        await self._running.enter_async_context(app.router.lifespan_context(app))
        watch = repeat(new.notice_a_change, site.problems, every=2 * site.settings.idle_pause, wakeup=site.reassigned)
        loops = [watch, remember(site), *(duties.loops_of(site) if isinstance(site, Primary) else ())]
        self._running.push_async_callback(cancel_all, [asyncio.create_task(loop) for loop in loops])
        self._current = new
        self._started(site)
        self._switched.wake()

    async def keep_current(self) -> None:
        while True:
            await (old := self._current).outdated.wait()
            old.site.begin_shutdown()
            async with old.site.resources.pop_all() as resources:
                await self._restart(old.site.db)
                self._closing.add(closing := asyncio.create_task(old.close_when_idle(resources.pop_all())))
                closing.add_done_callback(self._closing.discard)

    async def _restart(self, db: Database) -> None:
        problems = Problems()
        while True:
            try:
                await self._running.aclose()
                if not (recorded := await recorded_in(db)):
                    raise GeoblobError("database_unavailable", "The database no longer holds the site.")
                await self.start(recorded.role)
                return problems.clear(self)
            except Exception as error:
                await asyncio.sleep(problems.note(self, error))

    async def aclose(self) -> None:
        await self._running.aclose()
        await cancel_all(list(self._closing))
