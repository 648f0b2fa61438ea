"""Keeping the API's answers out of caches: an old feed page, roster or listing would pass for the present."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shared.wire.blobs import REQUEST_ID_HEADER
from shared.wire.forwarding import FORWARDED_HEADER

NO_STORE = {"Cache-Control": "no-store"}


class ForbidCaching:
    """Adds `no-store` to each answer without a rule of its own, of the API or to a secondary, and echoes the id.

    By a request's id, a caller can tell when a cache has replayed an answer all the same.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.setdefault("Cache-Control", "no-store")
                if request_id := Headers(scope=scope).get(REQUEST_ID_HEADER):
                    headers[REQUEST_ID_HEADER] = request_id[:100]
            await send(message)

        is_marked = scope["type"] == "http" and (
            scope["path"].startswith("/api/v1/") or FORWARDED_HEADER in Headers(scope=scope)
        )
        await self._app(scope, receive, send_marked if is_marked else send)
