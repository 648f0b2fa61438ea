"""Showing a token's S3 keys again."""

from typing import Annotated

from fastapi import Path

from shared.db.secrets import s3_keys_named
from shared.web.problems import answers
from shared.web.requests import ThisSite, api_router
from shared.wire.access import S3Keys
from shared.wire.errors import GeoblobError

router = api_router("Tokens")


@router.get("/tokens/{name}/s3", responses=answers("not_found"))
async def get_s3_keys(site: ThisSite, name: Annotated[str, Path(examples=["s3"])]) -> S3Keys:
    """The S3 keys of a token that has them. Unlike the token, they can be shown again."""
    if keys := await s3_keys_named(site.db, name):
        return keys
    raise GeoblobError("not_found", f"There is no token {name[:80]!r} with S3 keys.")
