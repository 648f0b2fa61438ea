"""Passing a client's request on to the primary, which checks its token again, and showing the result here."""

import time
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack

from fastapi import Request, Response

from secondary_service.db import identity
from secondary_service.site import Secondary
from secondary_service.transport import ONE_READ
from shared.s3.door import largest_body
from shared.tasks import wait_for
from shared.web.addresses import base_url
from shared.web.requests import body_of
from shared.web.signed_links import is_link
from shared.web.streaming import Stream
from shared.wire.errors import GeoblobError
from shared.wire.forwarding import FORWARDED_HEADER, POSITION_HEADER

_LOOK_EVERY = 0.05
_REST_SHOWS_WITHIN = 5
_OF_ONE_HOP = {
    *("connection", "keep-alive", "transfer-encoding", "te", "trailer", "upgrade", "http2-settings", "expect"),
    *("host", "cookie", "date", "server", "accept-encoding", "proxy-authorization", "proxy-authenticate"),
    POSITION_HEADER,
}


def may_forward(request: Request) -> bool:
    """Only what has credentials of its own goes on, and only once, so that two secondaries cannot make a loop."""
    return FORWARDED_HEADER not in request.headers and ("authorization" in request.headers or is_link(request))


async def forward(
    site: Secondary, request: Request, body: bytes | None = None, *, refuse_outages: bool = False
) -> Response:
    """The primary's answer. `body` is given if it has been read already. With `refuse_outages`, a 5xx raises."""
    try:
        sent = [(name.decode(), value.decode()) for name, value in request.headers.raw]
    except UnicodeError:
        raise GeoblobError("invalid_request", "A header is not valid UTF-8.") from None
    headers = [(name, value) for name, value in sent if name not in _OF_ONE_HOP]
    headers.append((FORWARDED_HEADER, base_url(site, request)))
    target = b"?".join(filter(None, (request.scope["raw_path"], request.scope["query_string"]))).decode("latin-1")
    has_body = "transfer-encoding" in request.headers or request.headers.get("content-length", "0") != "0"
    chunks = body_of(request, largest_body(site.settings), "A request") if has_body and body is None else None

    async def content(to_close: AsyncExitStack) -> AsyncGenerator[bytes]:
        async with to_close:
            async for chunk in answer.content.iter_chunked(ONE_READ):
                yield chunk

    async with AsyncExitStack() as stack:
        answer = await stack.enter_async_context(site.upstream.relay(request.method, target, headers, body or chunks))
        if refuse_outages and answer.status >= 500:
            raise GeoblobError("primary_unreachable", f"The primary answers HTTP {answer.status}.")
        if (position := answer.headers.get(POSITION_HEADER, "")).isdecimal():
            await show_from(site, int(position), _REST_SHOWS_WITHIN)
        received = ((name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in answer.raw_headers)
        kept = {name: value for name, value in received if name not in _OF_ONE_HOP}
        return await Stream.of(content(stack.pop_all()), kept, answer.status)


async def show_from(site: Secondary, position: int, timeout: float) -> None:
    """Wait until this site shows the feed up to here. After the timeout, have S3's reads ask the primary instead."""
    deadline = time.monotonic() + timeout
    while position:
        progress = site.progress.listen()
        if identity.shows(await identity.read(site.db), position):
            return
        if time.monotonic() > deadline:
            await identity.record_write(site.db, position)
            return
        await wait_for(progress, _LOOK_EVERY)
