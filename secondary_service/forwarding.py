"""Passing a client's request on to the primary, which checks its token again, and showing the result here."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, suppress
from typing import NoReturn

from fastapi import Request, Response

from secondary_service.db import identity
from secondary_service.site import Secondary
from secondary_service.transport import ONE_READ
from shared.db.role import RoleChanged
from shared.s3.door import largest_body
from shared.tasks import race, wait_for
from shared.web.addresses import base_url
from shared.web.requests import body_of
from shared.web.signed_links import is_link
from shared.web.streaming import Stream, disconnected
from shared.wire.blobs import REQUEST_ID_HEADER
from shared.wire.errors import GeoblobError
from shared.wire.forwarding import FORWARDED_HEADER, POSITION_HEADER

_LOOK_EVERY = 0.05
_REST_SHOWS_WITHIN = 5
_OF_ONE_HOP = {
    *("connection", "keep-alive", "transfer-encoding", "te", "trailer", "upgrade", "http2-settings", "expect"),
    *("host", "cookie", "date", "server", "accept-encoding", "proxy-authorization", "proxy-authenticate"),
    *(POSITION_HEADER, REQUEST_ID_HEADER),
}


def may_forward(request: Request) -> bool:
    """Only what has credentials of its own goes on, and only once, so that two secondaries cannot make a loop."""
    return FORWARDED_HEADER not in request.headers and ("authorization" in request.headers or is_link(request))


async def forward(site: Secondary, request: Request, body: bytes | None = None, *, must_help: bool = False) -> Response:
    """The primary's answer. `body` is given if it has been read already.

    With `must_help` it raises if the primary cannot answer now, or does not know a token that this site knows.
    """
    is_read = asyncio.Event()

    async def chunks() -> AsyncIterator[bytes]:
        async for chunk in body_of(request, largest_body(site.settings), "A request"):
            yield chunk
        is_read.set()

    async def caller_leaves() -> NoReturn:
        if is_streamed:
            await is_read.wait()
        await disconnected(request.receive)
        raise GeoblobError("upload_incomplete", "The connection closed before the answer.")

    async def content(to_close: AsyncExitStack) -> AsyncGenerator[bytes]:
        async with to_close:
            async for chunk in answer.content.iter_chunked(ONE_READ):
                yield chunk

    has_body = "transfer-encoding" in request.headers or request.headers.get("content-length", "0") != "0"
    is_streamed = has_body and body is None
    target = b"?".join(filter(None, (request.scope["raw_path"], request.scope["query_string"]))).decode("latin-1")
    relay = site.upstream.relay(request.method, target, _headers_of(site, request), chunks() if is_streamed else body)
    async with AsyncExitStack() as stack:
        try:
            answer = await race(stack.enter_async_context(relay), caller_leaves(), _primary_goes_silent(site))
        except GeoblobError as error:
            if error.code == "primary_unreachable" and is_link(request):  # its holder need not learn the address
                raise GeoblobError(error.code, "The primary cannot be reached. Try again later.") from error
            raise
        if must_help and (answer.status >= 500 or answer.status in (401, 429)):
            raise GeoblobError("primary_unreachable", f"The primary answers HTTP {answer.status}.")
        if (position := answer.headers.get(POSITION_HEADER, "")).isdecimal():
            await show_from(site, int(position), _REST_SHOWS_WITHIN)
        received = ((name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in answer.raw_headers)
        kept = {name: value for name, value in received if name not in _OF_ONE_HOP}
        return await Stream.of(content(stack.pop_all()), kept, answer.status)


def _headers_of(site: Secondary, request: Request) -> list[tuple[str, str]]:
    try:
        sent = [(name.decode(), value.decode()) for name, value in request.headers.raw]
    except UnicodeError:
        raise GeoblobError("invalid_request", "A header is not valid UTF-8.") from None
    return [*(header for header in sent if header[0] not in _OF_ONE_HOP), (FORWARDED_HEADER, base_url(site, request))]


async def _primary_goes_silent(site: Secondary) -> NoReturn:
    """Raise once the primary has answered no heartbeat for a while. A forwarded request may rightly take an hour."""
    heard_at = time.monotonic()
    while time.monotonic() - heard_at < site.settings.silence_timeout:
        await asyncio.sleep(site.settings.silence_timeout / 10)
        heard_at = time.monotonic() if site.reachable else heard_at
    raise GeoblobError("primary_unreachable", f"The primary at {site.upstream.url} has gone silent.")


async def show_from(site: Secondary, position: int, timeout: float) -> None:
    """Wait until this site shows the feed up to here. After the timeout, have S3's reads ask the primary instead.

    A promotion ends the wait without its error, which would tell the client that the write was not carried out.
    """
    deadline = time.monotonic() + timeout
    with suppress(RoleChanged):
        while position:
            progress = site.progress.listen()
            if identity.shows(await identity.read(site.db), position):
                return
            if time.monotonic() > deadline:
                await identity.record_write(site.db, position)
                return
            await wait_for(progress, _LOOK_EVERY)
