"""Managing users' tokens. Secondaries learn of each change at their next contact."""

from fastapi import Request

from primary_service.db import identity, tokens
from primary_service.routes import ThisPrimary
from shared.db import events
from shared.db.cursors import page_by_name
from shared.db.engine import AnyRow
from shared.tokens import hash_token, new_token, s3_keys_of
from shared.web.problems import BODY_ERRORS, answers
from shared.web.requests import DEFAULT_LIMIT, Cursor, Limit, api_router
from shared.wire.access import NewToken, Rotation, Token, TokenRequest
from shared.wire.blobs import Page
from shared.wire.errors import FENCE_ERRORS
from shared.wire.events import Kind

router = api_router("Tokens")


@router.post("/tokens", status_code=201, responses=answers(*BODY_ERRORS, *FENCE_ERRORS, "token_exists", "unknown_type"))
async def add_token(request: Request, site: ThisPrimary, body: TokenRequest) -> NewToken:
    """Make a token that works at every site. It is shown this once."""
    for type in body.types or ():
        await site.catalog.check_type(type)
    async with site.administering() as connection:
        added = await tokens.add(connection, body, hash_token(token := new_token()))
        await events.record(connection, Kind.TOKEN_ADDED, request.user, **body.model_dump(exclude_defaults=True))
        if body.s3:
            await identity.expect_attributes(connection)
    return _with_secrets(added, token)


@router.get("/tokens", responses=answers("invalid_cursor"))
async def list_tokens(site: ThisPrimary, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT) -> Page[Token]:
    return page_by_name([Token(**vars(token)) for token in await tokens.listed(site.db)], cursor, limit)


@router.post("/tokens/{name}/rotate", responses=answers(*BODY_ERRORS, *FENCE_ERRORS, "not_found"))
async def rotate_token(request: Request, site: ThisPrimary, name: str, body: Rotation | None = None) -> NewToken:
    """Replace a token. The old one works until the overlap ends."""
    token, overlap = new_token(), (body or Rotation()).overlap
    async with site.administering() as connection:
        rotated = await tokens.rotate(connection, name, hash_token(token), overlap)
        await events.record(connection, Kind.TOKEN_ROTATED, request.user, name=name, overlap=overlap)
    return _with_secrets(rotated, token)


@router.delete("/tokens/{name}", status_code=204, responses=answers("not_found", *FENCE_ERRORS))
async def revoke_token(request: Request, site: ThisPrimary, name: str) -> None:
    async with site.administering() as connection:
        await tokens.remove(connection, name)
        await events.record(connection, Kind.TOKEN_REVOKED, request.user, name=name)


def _with_secrets(row: AnyRow, token: str) -> NewToken:
    return NewToken(**row._mapping, token=token, **(s3_keys_of(row.token_hash).model_dump() if row.s3 else {}))
