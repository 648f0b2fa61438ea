"""uvicorn, made to idle cheaply, to drop silent clients, and to stop promptly and quietly."""

import asyncio
import signal
import socket
import ssl
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import cast

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from geoblob.host.connection import WRITE_SIZE, Connection, keep_alive_timeout
from geoblob.host.switchboard import Switchboard
from shared.tasks import wait_for
from shared.web.problems import problem_response
from shared.wire.errors import GeoblobError
from shared.wire.replication import REPLICATION_PATH


class Server(uvicorn.Server):
    def __init__(self, board: Switchboard, tls: ssl.SSLContext | None) -> None:
        self._board, self._tls = board, tls
        self._loop, self._signalled = asyncio.get_running_loop(), asyncio.Event()
        config = uvicorn.Config(
            _writing_in_pieces(_answering_when_cut_short(board)),
            http=Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=keep_alive_timeout(board.site.settings),
            timeout_graceful_shutdown=5,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """Listen on the sockets. uvicorn would do it with no say in how long a TLS handshake may take."""
        await super().startup([])
        settings, tls = self._board.site.settings, self._tls
        for listener in sockets or ():
            server = await self._loop.create_server(
                partial(Connection, self.config, self.server_state, settings),
                sock=listener,
                backlog=self.config.backlog,
                ssl=tls,
                ssl_handshake_timeout=settings.silence_timeout if tls else None,
            )
            self.servers.append(server)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's, this does not raise the signal again: leases and the database are still to be closed."""
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self.should_exit = True
        self._loop.call_soon_threadsafe(self._signalled.set)

    async def main_loop(self) -> None:
        """Each second, renew the Date and time the connections. uvicorn's ten ticks are much of an idle site's cost."""
        while not await self.on_tick(0):
            await wait_for(self._signalled, 1)
            for connection in list(self.server_state.connections):
                cast(Connection, connection).tick()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._board.site.begin_shutdown()
        await super().shutdown(sockets)
        await asyncio.gather(*self.server_state.tasks, return_exceptions=True)  # they clean up through the site


def _writing_in_pieces(app: ASGIApp) -> ASGIApp:
    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].startswith(f"{REPLICATION_PATH}/"):  # a secondary may be slow for long anyway
            return await app(scope, receive, send)

        async def send_pieces(message: Message) -> None:
            if len(message.get("body", b"")) > WRITE_SIZE:
                rest = memoryview(message["body"])
                while len(rest) > WRITE_SIZE:
                    await send({"type": "http.response.body", "body": rest[:WRITE_SIZE], "more_body": True})
                    rest = rest[WRITE_SIZE:]
                message = {**message, "body": rest}
            await send(message)

        return await app(scope, receive, send_pieces)

    return call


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
