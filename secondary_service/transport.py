"""The connections under httpx. Its own spend more time on a download's bytes than hashing and writing them do."""

import asyncio
import os
import socket
import ssl
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from contextlib import contextmanager, suppress

import aiohttp
import httpx
from aiohttp.http import HttpProcessingError
from yarl import URL

from shared.tls import explain_distrust

_ONE_READ = 256_000  # as much as uvloop takes from a socket at once; asking for more would copy to join the pieces
_ANY_METADATA = 2**24  # a primary of 0.1.0 sends a blob's metadata as headers, however much its own limit allows


class Transport(httpx.AsyncBaseTransport):
    """For one server. Responses pass through as they are: httpx decodes them."""

    def __init__(self, tls: ssl.SSLContext, proxy: httpx.URL | None) -> None:
        self._proxy = str(proxy) if proxy else None
        self._session = aiohttp.ClientSession(
            # No limit, so that readers who are served from the primary cannot use up what replication needs.
            connector=aiohttp.TCPConnector(limit=0, ssl=tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            read_bufsize=_ONE_READ,
            max_headers=_ANY_METADATA,
            max_field_size=_ANY_METADATA,
        )

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        limits = request.extensions["timeout"]
        headers = {name: value for name, value in request.headers.items() if name != "transfer-encoding"}
        with _as_httpx_errors():
            async with asyncio.timeout(limits["connect"] + limits["write"] + limits["read"]) as silence:
                upload = _Upload(request, silence)
                try:
                    response = await self._session.request(
                        request.method,
                        URL(str(request.url), encoded=True),
                        headers=headers,
                        data=upload.body(),
                        proxy=self._proxy,
                        allow_redirects=False,
                        timeout=aiohttp.ClientTimeout(connect=limits["connect"], sock_read=limits["read"]),
                    )
                except aiohttp.ClientError:
                    if upload.failure:
                        raise upload.failure from None
                    raise
        return httpx.Response(response.status, headers=response.raw_headers, stream=_Body(response))

    async def aclose(self) -> None:
        await self._session.close()


class _Upload:
    """aiohttp has no timeout for writing, and takes a failure of the body's source for one of the connection."""

    def __init__(self, request: httpx.Request, silence: asyncio.Timeout) -> None:
        self._request = request
        self._silence = silence
        self.failure: Exception | None = None

    def body(self) -> bytes | AsyncIterator[bytes] | None:
        return (self._request.content or None) if isinstance(self._request.stream, httpx.ByteStream) else self._chunks()

    async def _chunks(self) -> AsyncIterator[bytes]:
        limits = self._request.extensions["timeout"]
        assert isinstance(self._request.stream, AsyncIterable)
        try:
            async for chunk in self._request.stream:
                self._allow(limits["write"])
                yield chunk
                self._allow(limits["write"] + limits["read"])  # for the next chunk, or else for the answer
        except Exception as error:
            self.failure = error
            raise

    def _allow(self, seconds: float) -> None:
        with suppress(RuntimeError):  # the answer came before the body's end
            self._silence.reschedule(asyncio.get_running_loop().time() + seconds)


class _Body(httpx.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _as_httpx_errors():
            async for chunk in self._response.content.iter_chunked(_ONE_READ):
                yield chunk

    async def aclose(self) -> None:
        self._response.release()


@contextmanager
def _as_httpx_errors() -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise httpx.TimeoutException("") from error
    except aiohttp.ClientConnectorCertificateError as error:
        raise httpx.ConnectError(explain_distrust(error.certificate_error)) from error
    except aiohttp.ClientConnectorError as error:
        raise httpx.ConnectError(_in_words(error.os_error)) from error
    except aiohttp.ClientHttpProxyError as error:
        raise httpx.ProxyError(f"the proxy answered HTTP {error.status}") from None  # its text holds the password
    except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
        raise httpx.TransportError("") from error  # its text could hold the request's headers


def _in_words(error: OSError) -> str:
    """Without the number. Those of TLS and of name look-ups are not the system's."""
    if error.errno and error.errno > 0 and not isinstance(error, ssl.SSLError | socket.gaierror):
        return os.strerror(error.errno)
    return error.strerror or str(error)
