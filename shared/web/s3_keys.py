"""Showing a token's S3 keys again."""

from typing import Annotated

from fastapi import Path, Request

from shared.db.secrets import holder_in, s3_keys_named
from shared.db.tables import tokens
from shared.site import OWN_ADMIN, Site
from shared.web.problems import answers
from shared.web.requests import ThisSite, api_router
from shared.wire.access import S3Keys, Scope
from shared.wire.errors import GeoblobError
from shared.wire.status import Role

router = api_router("Tokens")


@router.get("/tokens/{name}/s3", responses=answers("not_found"))
async def get_s3_keys(request: Request, site: ThisSite, name: Annotated[str, Path(examples=["s3"])]) -> S3Keys:
    """The S3 keys of a token that has them. Unlike the token, they can be shown again."""
    if not (keys := await s3_keys_named(site.db, name)):
        raise GeoblobError("not_found", f"There is no token {name[:80]!r} with S3 keys.")
    if request.auth is OWN_ADMIN and not await _is_admin_everywhere(site):
        detail = "S3 keys work at every site, and a secondary's own admin token only here. Use the primary's."
        raise GeoblobError("forbidden", detail)
    return keys


async def _is_admin_everywhere(site: Site) -> bool:
    """Whether the site's own admin token is an admin's at the primary too."""
    if site.role == Role.PRIMARY:
        return True
    known = await holder_in(site.db, tokens, site.admin_token_hash)
    return bool(known and known.scope == Scope.ADMIN)
