"""The address of this site, as its caller should use it."""

from urllib.parse import quote, urlsplit

from starlette.requests import HTTPConnection

from shared.site import Site
from shared.wire.forwarding import FORWARDED_HEADER
from shared.wire.urls import is_loopback, site_url


def base_url(site: Site, request: HTTPConnection) -> str:
    """The one that the request came to, which may be a secondary's or a load balancer's.

    `--public-url` adds what a proxy hides: its path and scheme, and its host if it has put a loopback one in its place.
    """
    headers, public = request.headers, site.settings.public_url
    scheme = "https" if headers.get("x-forwarded-proto") == "https" else request.scope["scheme"]
    try:
        if forwarded := headers.get(FORWARDED_HEADER):
            return site_url(forwarded)
        asked = site_url(f"{scheme}://{quote(headers.get('host', ''), safe=':[]')}")
    except ValueError:
        return site.url
    if public and (urlsplit(public).netloc == headers["host"] or (is_loopback(asked) and not is_loopback(public))):
        return public
    return asked
