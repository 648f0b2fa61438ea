"""A browser's login. The cookie holds a signature, not the token, since browsers send it to every port of a host."""

import hmac
import re
import time

from starlette.requests import HTTPConnection

from shared.site import Site
from shared.tokens import hash_token
from shared.wire.access import Grant
from shared.wire.errors import GeoblobError

CSRF_HEADER = "geoblob-csrf"
LIFETIME = 12 * 3600
_COOKIE = re.compile(r"([0-9]{1,11})\.([0-9a-f]{64})\.([0-9a-f]{64})")


def cookie_name(site: Site) -> str:
    return f"geoblob-{site.id.hex[:12]}"


def cookie_for(site: Site, token: str) -> str:
    """A login for this token. It names the token's hash, so it ends when the token does."""
    until = str(int(time.time()) + LIFETIME)
    signature = _sign(site, until, token_hash := hash_token(token))
    return f"{until}.{signature}.{_masked(site, signature, token_hash)}"


def csrf_token(site: Site, request: HTTPConnection) -> str:
    return _sign(site, "csrf", request.cookies.get(cookie_name(site), ""))


async def logged_in(site: Site, request: HTTPConnection) -> Grant | None:
    if not (parts := _COOKIE.fullmatch(request.cookies.get(cookie_name(site), ""))):
        return None
    until, signature, masked = parts.groups()
    token_hash = request.scope["token_hash"] = _masked(site, signature, masked)
    if int(until) <= time.time() or not _same(signature, _sign(site, until, token_hash)):
        return None
    grant = await site.user_with(token_hash)
    is_safe = request.scope["method"] in ("GET", "HEAD")
    if grant and not is_safe:
        _require_own_page(site, request)
    return grant


def _require_own_page(site: Site, request: HTTPConnection) -> None:
    if CSRF_HEADER not in request.headers:
        raise GeoblobError("forbidden", "Outside the dashboard, a change needs a token. On /docs, press Authorize.")
    if not _same(request.headers[CSRF_HEADER], csrf_token(site, request)):
        raise GeoblobError("forbidden", "The request did not come from this site's dashboard. Reload the page.")


def _masked(site: Site, signature: str, token_hash: str) -> str:
    """Hide a hash, or undo that. A bare one would let another port of the host test guesses at a chosen token."""
    return f"{int(token_hash, 16) ^ int(_sign(site, 'mask', signature), 16):064x}"


def _sign(site: Site, *parts: str) -> str:
    """Sign with the admin token itself, which no database holds."""
    assert site.settings.admin_token
    key = site.settings.admin_token.get_secret_value().encode()
    return hmac.new(key, "/".join((site.id.hex, *parts)).encode(), "sha256").hexdigest()


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())
