"""The connection to one site, and the one place where its failures become GeoblobError."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from shared import VERSION
from shared.environment import expanded
from shared.intermediaries import error_in, proxy_for, through, unsupported
from shared.tls import trusting
from shared.wire.blobs import METADATA_WISH_HEADER
from shared.wire.errors import GeoblobError, printable


class Address:
    def __init__(self, url: str, token: str, silence_timeout: float, ca_file: str | os.PathLike[str] | None) -> None:
        self.url, self._proxy = url, proxy_for(url)
        self.place = url + through(self._proxy)
        self._http = httpx.Client(
            base_url=f"{url}/api/v1",
            headers={
                "Authorization": f"Bearer {token}",
                "User-Agent": f"geoblob/{VERSION}",
                METADATA_WISH_HEADER: "omit",  # it could be more headers than httpx takes, and listings have it
            },
            timeout=httpx.Timeout(silence_timeout, connect=10),
            event_hooks={"response": [self._raise_unless_success]},
            transport=_transport(trusting(expanded(os.fspath(ca_file)) if ca_file else None, url), self._proxy),
        )

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def request(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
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
        cause = printable(str(error).rstrip(".")) or type(error).__name__
        if not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
            return GeoblobError("connection_lost", f"The exchange with {self.place} broke off: {cause}.")
        if "CERTIFICATE" in cause:
            advice = "For a private authority, give --ca-file."
        elif self._proxy:
            advice = "Check the proxy, or list the site in no_proxy."
        else:
            advice = "Is the site running?"
        return GeoblobError("unreachable", f"Cannot reach {self.place}: {cause}. {advice}")


def _transport(tls: ssl.SSLContext, proxy: httpx.URL | None) -> httpx.HTTPTransport:
    try:
        return httpx.HTTPTransport(verify=tls, proxy=proxy)
    except (ImportError, ValueError):  # SOCKS needs a package that may not be there, and httpx knows no other kind
        assert proxy
        raise unsupported(proxy) from None
