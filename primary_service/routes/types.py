"""Managing types."""

from typing import Annotated

from fastapi import Path, Response

from primary_service.db import admin
from primary_service.routes import ThisPrimary
from shared.web.problems import BODY_ERRORS, answers
from shared.web.requests import api_router
from shared.wire.admin import BlobType, TypeSettings
from shared.wire.errors import FENCE_ERRORS
from shared.wire.keys import TYPE_NAME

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
    """Add a type, or replace its settings. Secondaries follow at once."""
    type = BlobType(name=name, **(settings or TypeSettings()).model_dump())
    async with site.administering() as connection:
        response.status_code = 201 if await admin.put_type(connection, type) else 200
    if response.status_code == 200:  # its expiry may have been lifted
        site.after_rescue()
    return type
