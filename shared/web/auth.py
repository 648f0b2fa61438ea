"""The gate in front of every route. It is closed by default, so a new route cannot be open by accident."""

import base64
from collections.abc import Awaitable, Callable
from urllib.parse import unquote_to_bytes

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from shared.site import Site
from shared.tokens import hash_token
from shared.web import sessions, signed_links
from shared.wire.access import Grant
from shared.wire.errors import GeoblobError
from shared.wire.keys import CONTROL_CHARACTER
from shared.wire.replication import REPLICATION_PATH

STATIC_PATH = "/static"
OPEN_PATHS = {"/healthz", "/readyz", "/docs", "/openapi.json", "/login"}

Authenticate = Callable[[str, str], Awaitable[Grant | None]]
"""Given a path and a token's hash, what the token grants if it is of the kind that opens that path."""
Refuse = Callable[[Request, GeoblobError], Response]


class Gate:
    def __init__(self, app: ASGIApp, site: Site, authenticate: Authenticate, refuse: Refuse) -> None:
        self._app = app
        self._site = site
        self._authenticate = authenticate
        self._refuse = refuse

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            try:
                if scope["path"] not in OPEN_PATHS and not scope["path"].startswith(f"{STATIC_PATH}/"):
                    grant = scope["auth"] = await self._caller(Request(scope))
                    scope["user"] = grant.name
                check_address(scope)
            except GeoblobError as error:
                await self._refuse(Request(scope), error)(scope, receive, send)
                return
        await self._app(scope, receive, send)

    async def _caller(self, request: Request) -> Grant:
        path = request.scope["path"]
        if signed_links.is_link(request):
            return await signed_links.grant_of_link(self._site, request)
        if token := token_in(request):
            if grant := await self._authenticate(path, token_hash := hash_token(token)):
                request.scope["token_hash"] = token_hash
                return grant
            raise GeoblobError("unauthorized", "This site does not know that token, or it has expired.")
        if not path.startswith(REPLICATION_PATH) and (grant := await sessions.logged_in(self._site, request)):
            return grant
        raise GeoblobError("unauthorized", "Send a token as `Authorization: Bearer TOKEN`. On /docs, press Authorize.")


def token_in(request: Request) -> str:
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(credentials).decode().partition(":")[2].strip()
        except ValueError:
            return ""
    return credentials.strip() if scheme.lower() == "bearer" else ""


def check_address(scope: Scope) -> None:
    """Refuse an address that is not UTF-8. The framework would turn two different bad keys into one."""
    try:
        path, _ = (unquote_to_bytes(scope[part]).decode() for part in ("raw_path", "query_string"))
    except UnicodeDecodeError:
        raise GeoblobError("invalid_key", "A key or prefix must be valid UTF-8.") from None
    if CONTROL_CHARACTER.search(path):
        raise GeoblobError("invalid_key", "A key must not hold a control character.")
