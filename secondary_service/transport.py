"""Requests to one server, with aiohttp. httpx spends more time on a download's bytes than hashing and writing do."""

import asyncio
import os
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from shared.tls import explain_distrust

ONE_READ = 256_000  # as much as uvloop takes from a socket at once; asking for more would copy to join the pieces
NETWORK_ERRORS = (aiohttp.ClientError, HttpProcessingError, OSError)
_ANY_METADATA = 2**24  # a primary of 0.1.0 sends a blob's metadata as headers, however much its own limit allows


class Transport:
    """Each timeout is for one read or write, never for a whole transfer."""

    def __init__(self, tls: ssl.SSLContext, proxy: str | None, silence: float, headers: dict[str, str]) -> None:
        self._silence = silence
        self.session = aiohttp.ClientSession(
            # No limit, so that readers who are served from the primary cannot use up what replication needs.
            connector=aiohttp.TCPConnector(limit=0, ssl=tls),
            headers=headers,
            proxy=proxy,
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=4 * ONE_READ,
            max_headers=_ANY_METADATA,
            max_field_size=_ANY_METADATA,
        )

    async def send(
        self,
        method: str,
        url: str | URL,
        upload: AsyncIterator[bytes] | None = None,
        patience: float = 0,
        **options: Any,
    ) -> aiohttp.ClientResponse:
        """Send a request, whose answer may take `patience` seconds longer than others.

        aiohttp has no timeout for writing an `upload`, and blames the connection if that fails.
        """
        connect, read = min(5, self._silence), self._silence * (10 if upload else 1)  # it is answered once it is synced
        read += patience
        failures = []

        async def watched(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
            try:
                async for chunk in chunks:
                    allow(self._silence)
                    yield chunk
                    allow(self._silence + read)  # for the next chunk, or else for the answer
            except Exception as error:
                failures.append(error)
                raise

        def allow(seconds: float) -> None:
            with suppress(RuntimeError):  # the answer came before the body's end
                deadline.reschedule(asyncio.get_running_loop().time() + seconds)

        options |= {"data": watched(upload)} if upload else {}
        timeout = aiohttp.ClientTimeout(connect=connect, sock_read=read)
        try:
            async with asyncio.timeout(connect + self._silence + read) as deadline:
                return await self.session.request(method, url, allow_redirects=False, timeout=timeout, **options)
        except aiohttp.ClientError as error:
            raise failures[0] if failures else error from None


def in_words(error: Exception) -> str:
    """One of `NETWORK_ERRORS` in plain words. Its own text could hold the request's headers, or a proxy's password."""
    match error:
        case TimeoutError():
            return "it went silent"
        case aiohttp.ClientConnectorCertificateError():
            return explain_distrust(error.certificate_error).rstrip(".")
        case aiohttp.ClientConnectorError(os_error=cause):
            is_the_systems = cause.errno and cause.errno > 0 and not isinstance(cause, ssl.SSLError | socket.gaierror)
            return (os.strerror(cause.errno or 0) if is_the_systems else cause.strerror or str(cause)).rstrip(".")
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered HTTP {error.status}"
    return "the connection was lost"
