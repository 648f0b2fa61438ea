"""Signing and checking links. A link is a blob's own address, with a query that stands for a token.

The key comes from the token's hash, so every site can check it, and it ends with the token.
"""

import hmac
import re
import time
from urllib.parse import quote

from starlette.requests import HTTPConnection

from shared.db.secrets import holder_by_start
from shared.site import OWN_ADMIN, Site
from shared.tokens import HASH_START
from shared.wire.access import Grant
from shared.wire.errors import GeoblobError

_BLOBS = "/api/v1/blobs/"
_QUERY = re.compile(rf"expires=([0-9]{{1,11}})&signer=([0-9a-f]{{{HASH_START}}})&signature=([0-9a-f]{{64}})")


def link_to(type: str, key: str, method: str, expires: int, token_hash: str) -> str:
    """The path and the query."""
    signature = _sign(token_hash, method, str(expires), path := f"{_BLOBS}{type}/{key}")
    return f"{quote(path)}?expires={expires}&signer={token_hash[:HASH_START]}&signature={signature}"


def is_link(request: HTTPConnection) -> bool:
    is_signed = b"signature=" in request.scope["query_string"] and "authorization" not in request.headers
    return is_signed and request.scope["path"].startswith(_BLOBS)


async def grant_of_link(site: Site, request: HTTPConnection) -> Grant:
    """What the link's token grants. Any other parameter is refused, since it could name another version."""
    method = "GET" if request.scope["method"] == "HEAD" else request.scope["method"]
    if parts := _QUERY.fullmatch(request.scope["query_string"].decode("latin-1")):
        expires, signer, signature = parts.groups()
        is_own = hmac.compare_digest(site.admin_token_hash[:HASH_START], signer)
        holder = (OWN_ADMIN, site.admin_token_hash) if is_own else await holder_by_start(site.db, signer)
        if holder and hmac.compare_digest(signature, _sign(holder[1], method, expires, request.scope["path"])):
            if int(expires) <= time.time():
                raise GeoblobError("forbidden", "The link has expired.")
            return holder[0]
    raise GeoblobError("forbidden", f"The link was altered or is not for {method}, or its token has ended.")


def _sign(token_hash: str, *parts: str) -> str:
    text = "\n".join(("geoblob link", *parts))
    return hmac.new(bytes.fromhex(token_hash), text.encode(), "sha256").hexdigest()
