"""A response that streams, and that is visibly broken off if its source fails."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing

import structlog
from fastapi import Response
from starlette.types import Receive, Scope, Send

from shared.streams import FileRange
from shared.tasks import race
from shared.wire.errors import GeoblobError

Piece = bytes | FileRange
"""A range only where the server has the extension for it."""

log = structlog.get_logger()


class Stream(Response):
    def __init__(self, first: Piece, rest: AsyncGenerator[Piece], status: int, headers: Mapping[str, str]) -> None:
        self.status_code = status
        self.background = None
        self.init_headers(headers)
        self.first = first
        self.rest = rest

    @classmethod
    async def of(cls, chunks: AsyncGenerator[Piece], headers: Mapping[str, str], status: int = 200) -> "Stream":
        """Takes the first chunk now, while a failure can still become an error response."""
        return cls(await anext(chunks, b""), chunks, status, headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write() -> None:
            await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
            await send({"type": "http.response.body", "body": self.first, "more_body": True})
            self.first = b""  # not to be held for the whole transfer
            async for chunk in self.rest:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body"})

        try:
            async with aclosing(self.rest):
                await race(write(), disconnected(receive))
        except GeoblobError as error:
            # Returning before the last message makes the server close the connection.
            log.warning("response broken off", path=scope["path"], detail=error.detail)


async def disconnected(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
