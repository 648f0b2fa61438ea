"""uvicorn, made to idle cheaply and to stop promptly and quietly."""

import asyncio
import signal
import socket
from contextlib import suppress
from types import FrameType

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from geoblob.host.switchboard import Switchboard
from shared.tasks import wait_for
from shared.web.problems import problem_response
from shared.wire.errors import GeoblobError


class Server(uvicorn.Server):
    def __init__(self, board: Switchboard) -> None:
        self._board = board
        self._loop, self._signalled = asyncio.get_running_loop(), asyncio.Event()
        config = uvicorn.Config(
            _answering_when_cut_short(board),
            http=_Connection,
            ws="none",
            ssl_certfile=board.site.settings.tls_cert,
            ssl_keyfile=board.site.settings.tls_key,
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=75,  # longer than clients and proxies keep an idle connection, so they close first
            timeout_graceful_shutdown=5,
        )
        super().__init__(config)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's, this does not raise the signal again: leases and the database are still to be closed."""
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self.should_exit = True
        self._loop.call_soon_threadsafe(self._signalled.set)

    async def main_loop(self) -> None:
        """uvicorn's wakes ten times a second, which is much of what an idle site costs. A tick renews the Date."""
        while not await self.on_tick(0):
            await wait_for(self._signalled, 1)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._board.site.begin_shutdown()
        await super().shutdown(sockets)
        await asyncio.gather(*self.server_state.tasks, return_exceptions=True)  # they clean up through the site


class _Connection(HttpToolsProtocol):
    def shutdown(self) -> None:
        """TLS would wait for a goodbye that an idle client never sends. Ending the reads still lets the writes out."""
        ours = self.transport.get_extra_info("socket")
        super().shutdown()
        if ours and self.scheme == "https" and self.transport.is_closing():
            with suppress(OSError), ours.dup() as twin:
                twin.shutdown(socket.SHUT_RD)


def _answering_when_cut_short(app: ASGIApp) -> ASGIApp:
    """uvicorn cancels the requests that outlast a shutdown's grace, and would report each as a crash."""

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await app(scope, receive, send)
        except asyncio.CancelledError:
            answer = problem_response(GeoblobError("shutting_down", "The site is stopping. Try again."))
            with suppress(RuntimeError, TimeoutError):  # a response had begun, and is broken off instead
                async with asyncio.timeout(0.5):
                    await answer(scope, receive, send)

    return call
