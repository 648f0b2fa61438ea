"""The connection to a site, and the one place where its failures become GeoblobError."""

import copy
import hashlib
import os
import ssl
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, Self, TypeVar

import httpx
from pydantic import TypeAdapter

from geoblob.client.local import locate
from shared import VERSION
from shared.environment import expanded
from shared.intermediaries import error_in, proxy_for, through, unsupported
from shared.tls import trusting
from shared.wire.blobs import METADATA_WISH_HEADER, Page
from shared.wire.errors import GeoblobError, printable
from shared.wire.keys import check_prefix

Reply = TypeVar("Reply")

Retry = Callable[[Callable[[], bytes]], bytes]

_adapter_for: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter[Any])


class Session:
    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        silence_timeout: float = 120,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        self.url, token = locate(url, token)
        self._silence_timeout = silence_timeout
        self._retry: Retry = lambda attempt: attempt()
        ca_file = ca_file or os.environ.get("GEOBLOB_CA_FILE")
        self._proxy = proxy_for(self.url)
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1",
            headers={
                "Authorization": f"Bearer {token}",
                "User-Agent": f"geoblob/{VERSION}",
                METADATA_WISH_HEADER: "omit",  # it could be more headers than httpx takes, and listings have it
            },
            timeout=httpx.Timeout(silence_timeout, connect=10),
            event_hooks={"response": [self._raise_unless_success]},
            transport=_transport(trusting(expanded(os.fspath(ca_file)) if ca_file else None, self.url), self._proxy),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def _retrying(self, retry: Retry) -> Self:
        """The same connection, on which each request that can be sent again goes through `retry`."""
        twin = copy.copy(self)
        twin._retry = retry
        return twin

    def _listing(self, page_of: type[Page[Reply]], route: str, prefix: str = "", **filters: object) -> Iterator[Reply]:
        """Every item of a listing. Each page is fetched while the one before it is being used."""
        query = {"prefix": check_prefix(prefix), "limit": 2000, **filters}

        def fetch(cursor: str | None) -> Page[Reply]:
            given = {name: value for name, value in (query | {"cursor": cursor}).items() if value}
            return self._call(page_of, "GET", route, params=given)

        page = fetch(None)
        with ThreadPoolExecutor(1) as thread:
            while page.next_cursor:
                following = thread.submit(fetch, page.next_cursor)
                yield from page.items
                page = following.result()
        yield from page.items

    def _download(self, path: str, **query: bool | str) -> Iterator[bytes]:
        digest = hashlib.sha256()
        with self._request("GET", path, params=query) as response:
            yield from hashed(response.iter_bytes(), digest)
            if response.headers.get("etag", "").removeprefix("W/") != f'"{digest.hexdigest()}"':
                raise GeoblobError("digest_mismatch", "What arrived does not match the blob's SHA-256.")

    def _call(self, reply: type[Reply], method: str, path: str, **options: Any) -> Reply:
        body = self._send(method, path, **options)
        try:
            answer: Reply = _adapter_for(reply).validate_json(body)
        except ValueError:
            detail = f"What answers at {self.url}{through(self._proxy)} is not geoblob."
            raise GeoblobError("unexpected_response", detail) from None
        return answer

    def _send(self, method: str, path: str, **options: Any) -> bytes:
        def attempt() -> bytes:
            with self._request(method, path, **options) as response:
                return response.read()

        return attempt() if isinstance(options.get("content"), Iterator) else self._retry(attempt)

    @contextmanager
    def _request(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, **options) as response:
                yield response
        except httpx.HTTPError as error:
            raise self._explained(error) from error

    def _raise_unless_success(self, response: httpx.Response) -> None:
        """Raise a response's error. As a hook, it runs before httpx can choke on a redirect's address."""
        if not response.is_success:
            response.read()
            raise error_in(response.status_code, response.content, str(response.url), response.headers, self._proxy)

    def _explained(self, error: httpx.HTTPError) -> GeoblobError:
        place = self.url + through(self._proxy)
        cause = printable(str(error).rstrip(".")) or type(error).__name__
        if not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
            return GeoblobError("connection_lost", f"The exchange with {place} broke off: {cause}.")
        if "CERTIFICATE" in cause:
            advice = "For a private authority, give --ca-file."
        elif self._proxy:
            advice = "Check the proxy, or list the site in no_proxy."
        else:
            advice = "Is the site running?"
        return GeoblobError("unreachable", f"Cannot reach {place}: {cause}. {advice}")


def _transport(tls: ssl.SSLContext, proxy: httpx.URL | None) -> httpx.HTTPTransport:
    try:
        return httpx.HTTPTransport(verify=tls, proxy=proxy)
    except (ImportError, ValueError):  # SOCKS needs a package that may not be there, and httpx knows no other kind
        assert proxy
        raise unsupported(proxy) from None


def hashed(chunks: Iterable[bytes], digest: "hashlib._Hash") -> Iterator[bytes]:
    for chunk in chunks:
        digest.update(chunk)
        yield chunk
