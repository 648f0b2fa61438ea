"""A browser's login. The cookie holds a signature, not the token, since browsers send it to every port of a host."""

import hmac
import time

from starlette.requests import HTTPConnection

from shared.db.secrets import valid_rows
from shared.site import OWN_ADMIN, Site
from shared.tokens import hash_token
from shared.wire.access import Grant
from shared.wire.errors import GeoblobError

CSRF_HEADER = "geoblob-csrf"
LIFETIME = 12 * 3600


def cookie_name(site: Site) -> str:
    return f"geoblob-{site.id.hex[:12]}"


def cookie_for(site: Site, token: str) -> str:
    """It ends when the token does, because its signature covers the token's hash."""
    until = str(int(time.time()) + LIFETIME)
    return f"{until}.{_sign(site, until, hash_token(token))}"


def csrf_token(site: Site, request: HTTPConnection) -> str:
    return _sign(site, "csrf", request.cookies.get(cookie_name(site), ""))


async def logged_in(site: Site, request: HTTPConnection) -> Grant | None:
    until, _, signature = request.cookies.get(cookie_name(site), "").partition(".")
    if not (until.isascii() and until.isdigit() and len(until) < 12 and int(until) > time.time()):
        return None
    known = [(OWN_ADMIN, site.admin_token_hash)]
    known += [(Grant(**row._mapping), token_hash) for row, token_hash in await valid_rows(site.db, site.schema.tokens)]
    grant = next((grant for grant, token_hash in known if _same(signature, _sign(site, until, token_hash))), None)
    is_safe = request.scope["method"] in ("GET", "HEAD")
    if grant and not is_safe:
        _require_own_page(site, request)
    return grant


def _require_own_page(site: Site, request: HTTPConnection) -> None:
    if CSRF_HEADER not in request.headers:
        raise GeoblobError("forbidden", "Outside the dashboard, a change needs a token. On /docs, press Authorize.")
    if not _same(request.headers[CSRF_HEADER], csrf_token(site, request)):
        raise GeoblobError("forbidden", "The request did not come from this site's dashboard. Reload the page.")


def _sign(site: Site, *parts: str) -> str:
    """With the admin token itself, which no database holds."""
    assert site.settings.admin_token
    key = site.settings.admin_token.get_secret_value().encode()
    return hmac.new(key, "/".join((site.id.hex, *parts)).encode(), "sha256").hexdigest()


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())
