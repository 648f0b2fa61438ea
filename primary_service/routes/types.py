"""Managing types."""

from typing import Annotated

from fastapi import Path, Request, Response

from primary_service.db import type_changes
from primary_service.routes import ThisPrimary
from shared.db import events
from shared.web.problems import BODY_ERRORS, answers
from shared.web.requests import TypeName, api_router
from shared.wire.admin import BlobType, TypeSettings
from shared.wire.errors import FENCE_ERRORS
from shared.wire.events import Kind
from shared.wire.keys import TYPE_NAME, canonical_type

router = api_router("Types")


@router.put(
    "/types/{name}",
    status_code=201,
    response_description="The type is new.",
    responses={200: {"model": BlobType, "description": "The type existed."}, **answers(*BODY_ERRORS, *FENCE_ERRORS)},
)
async def put_type(
    request: Request,
    site: ThisPrimary,
    response: Response,
    name: Annotated[str, Path(pattern=TYPE_NAME, openapi_examples={"new": {"value": "container_layer"}})],
    settings: TypeSettings | None = None,
) -> BlobType:
    """Add a type, or replace its switch and expiry. Other settings change only if they are named."""
    settings = settings or TypeSettings()
    changes = settings.model_dump(include={"replication_enabled", "expire_after", *settings.model_fields_set})
    async with site.administering() as connection:
        is_new = await type_changes.add_type(connection, canonical_type(name))
        type = await type_changes.change_type(connection, canonical_type(name), **changes)
        await events.record(
            connection, Kind.TYPE_ADDED if is_new else Kind.TYPE_CHANGED, request.user, type.name, **changes
        )
    response.status_code = 201 if is_new else 200
    if not is_new:  # its expiry may have been lifted
        site.after_rescue()
    return type


@router.patch("/types/{name}", responses=answers("unknown_type", *BODY_ERRORS, *FENCE_ERRORS))
async def change_type(request: Request, site: ThisPrimary, name: TypeName, settings: TypeSettings) -> BlobType:
    """Change the settings that are named. Secondaries follow at once."""
    changes = settings.model_dump(exclude_unset=True)
    async with site.administering() as connection:
        type = await type_changes.change_type(connection, name, **changes)
        await events.record(connection, Kind.TYPE_CHANGED, request.user, name, **changes)
    site.after_rescue()
    return type
