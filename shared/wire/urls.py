"""A site's address, as people type it."""

from ipaddress import ip_address
from typing import Annotated

import httpx
from pydantic import AfterValidator


def site_url(text: str) -> str:
    text = text.strip()
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or url.query or (url.port or 0) > 65535:
        raise ValueError("expected an address such as http://host:8470")
    if url.userinfo:
        raise ValueError("the address must not hold a password, because it is shown and logged")
    return str(url).rstrip("/").removesuffix("/api/v1")


SiteUrl = Annotated[str, AfterValidator(site_url)]


def is_loopback(url: str) -> bool:
    """Whether the address names this machine, as `localhost` or by a loopback IP."""
    host = httpx.URL(url).host
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_in_the_clear(url: str) -> bool:
    """Whether a token sent there would cross a network unencrypted."""
    return url.startswith("http://") and not is_loopback(url)
