"""Managing types."""

from typing import Annotated

from fastapi import Path, Response

from primary_service.db import admin
from primary_service.routes import ThisPrimary
from shared.web.problems import BODY_ERRORS, answers
from shared.web.requests import TypeName, api_router
from shared.wire.admin import BlobType, TypeSettings
from shared.wire.errors import FENCE_ERRORS
from shared.wire.keys import TYPE_NAME, canonical_type

router = api_router("Types")


@router.put(
    "/types/{name}",
    status_code=201,
    response_description="The type is new.",
    responses={200: {"model": BlobType, "description": "The type existed."}, **answers(*BODY_ERRORS, *FENCE_ERRORS)},
)
async def put_type(
    site: ThisPrimary,
    response: Response,
    name: Annotated[str, Path(pattern=TYPE_NAME, openapi_examples={"new": {"value": "container_layer"}})],
    settings: TypeSettings | None = None,
) -> BlobType:
    """Add a type, or replace its switch and expiry. Other settings change only if they are named."""
    settings = settings or TypeSettings()
    changes = settings.model_dump(include={"replication_enabled", "expire_after", *settings.model_fields_set})
    async with site.administering() as connection:
        response.status_code = 201 if await admin.add_type(connection, canonical_type(name)) else 200
        type = await admin.change_type(connection, canonical_type(name), **changes)
    if response.status_code == 200:  # its expiry may have been lifted
        site.after_rescue()
    return type


@router.patch("/types/{name}", responses=answers("unknown_type", *BODY_ERRORS, *FENCE_ERRORS))
async def change_type(site: ThisPrimary, name: TypeName, settings: TypeSettings) -> BlobType:
    """Change the settings that are named. Secondaries follow at once."""
    async with site.administering() as connection:
        type = await admin.change_type(connection, name, **settings.model_dump(exclude_unset=True))
    site.after_rescue()
    return type
