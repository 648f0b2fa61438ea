"""Letting other protocols take their requests before the gate. Each authenticates them itself."""

from collections.abc import Awaitable, Callable, Sequence

from fastapi import Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

Door = Callable[[Request], Awaitable[Response | None]]
"""Answers a request if it is one of its own."""


class Doors:
    def __init__(self, app: ASGIApp, doors: Sequence[Door]) -> None:
        self._app, self._doors = app, doors

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            request = Request(scope, receive)
            for door in self._doors:
                if response := await door(request):
                    return await response(scope, receive, send)
        return await self._app(scope, receive, send)
