"""Telling a secondary how far it must read to show a REST write that it has forwarded."""

from contextlib import suppress

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from primary_service.db import feed
from primary_service.site import Primary
from shared.wire.errors import GeoblobError
from shared.wire.forwarding import FORWARDED_HEADER, POSITION_HEADER


class TellPositions:
    def __init__(self, app: ASGIApp, site: Primary) -> None:
        self._app, self._site = app, site

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_position(message: Message) -> None:
            if message.get("status", 400) < 400:
                with suppress(GeoblobError):  # the write stands, and must be acknowledged
                    position = await feed.head_covering_all(self._site.db, self._site.sequence)
                    MutableHeaders(scope=message)[POSITION_HEADER] = str(position)
            await send(message)

        is_write = scope.get("method", "GET") not in ("GET", "HEAD") and scope["path"].startswith("/api/")
        is_forwarded = is_write and FORWARDED_HEADER in Headers(scope=scope)
        await self._app(scope, receive, send_with_position if is_forwarded else send)
