"""What can stand between a caller and a site: a proxy that the environment names, or a server that redirects."""

from collections.abc import Mapping
from urllib.request import getproxies, proxy_bypass

import httpx

from shared.wire.errors import GeoblobError, printable
from shared.wire.urls import is_loopback


def proxy_for(url: str) -> httpx.URL | None:
    """The proxy that the environment names for this address. It may hold a password, so show it with `describe`."""
    site, proxies = httpx.URL(url), getproxies()
    scheme = site.scheme if site.scheme in proxies else "all"
    # no_proxy may name the site in any of these ways.
    names = (site.netloc.decode(), site.host, f"{site.scheme}://{site.netloc.decode()}", "*")
    if scheme not in proxies or is_loopback(url) or any(map(proxy_bypass, names)):
        return None
    text = proxies[scheme].strip()
    try:
        proxy = httpx.URL(text if "://" in text else f"http://{text}")
    except (httpx.InvalidURL, UnicodeError):  # its text could hold a piece of the password
        proxy = httpx.URL()
    # An @ further on means that a password with a slash in it was taken for the host's port and path.
    if not proxy.host or (proxy.port or 0) > 65535 or str(proxy).count("@") > bool(proxy.userinfo):
        detail = f"{scheme}_proxy must be an address such as http://host:3128, with any password percent-encoded."
        raise GeoblobError("invalid_setting", detail)
    return proxy


def describe(proxy: httpx.URL) -> str:
    return f"the proxy {proxy.scheme}://{proxy.netloc.decode()}"


def through(proxy: httpx.URL | None) -> str:
    """The words that follow a site's address in a message."""
    return f" through {describe(proxy)}" if proxy else ""


def unsupported(proxy: httpx.URL) -> GeoblobError:
    detail = f"Cannot use {describe(proxy)}: name an http or https proxy, or list the site in no_proxy."
    return GeoblobError("invalid_setting", detail)


def error_in(status: int, body: bytes, url: str, headers: Mapping[str, str], proxy: httpx.URL | None) -> GeoblobError:
    """The error of a response that is no success: the site's own, or that of what is in the way."""
    error = GeoblobError.from_response(status, body)
    if error.code != "unexpected_response":
        return error
    if 300 <= status < 400 and (target := _target_of(url, headers)):
        detail = f"The address redirects to {target} (HTTP {status}). If that is the site, use that address."
    elif proxy and status == 407:
        detail = f"Got HTTP 407 from {describe(proxy)}: it wants a user and a password, or other ones."
    elif proxy:
        detail = f"Got HTTP {status} from {describe(proxy)}, or from something behind it that is not geoblob."
    else:
        return error
    return GeoblobError(error.code, detail, status=status)


def _target_of(url: str, headers: Mapping[str, str]) -> str | None:
    """Where a redirect leads, without the API's own path, and without the parts that could hold a secret."""
    try:
        target = httpx.URL(url).join(headers["location"]).copy_with(userinfo=b"", query=None, fragment=None)
    except (KeyError, ValueError, httpx.InvalidURL):
        return None
    return printable(str(target).partition("/api/v1/")[0][:300])
