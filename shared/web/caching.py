"""Keeping the API's answers out of caches: an old feed page, roster or listing would pass for the present."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shared.wire.blobs import REQUEST_ID_HEADER

NO_STORE = {"Cache-Control": "no-store"}


class ForbidCaching:
    """Adds `no-store` to each answer of the API that has no rule of its own, and echoes the request's id.

    By the id, a caller can tell when a cache has replayed an answer all the same.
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

        await self._app(scope, receive, send_marked if scope.get("path", "").startswith("/api/") else send)
