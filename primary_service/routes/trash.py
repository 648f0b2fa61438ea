"""Moving many blobs to the trash, and back."""

from fastapi import Request

from primary_service.blobs import restore, trash
from primary_service.blobs.rewind import rewind
from primary_service.routes import ThisPrimary
from shared.web.conditions import refuse_conditions
from shared.web.problems import BODY_ERRORS, answers
from shared.web.requests import api_router
from shared.web.scopes import needs
from shared.wire.access import Scope
from shared.wire.blobs import Affected, TrashRequest
from shared.wire.errors import FENCE_ERRORS, GeoblobError
from shared.wire.recovery import Restored, RestoreRequest, Rewound

router = api_router("Trash")


@router.post("/trash", responses=answers(*BODY_ERRORS, *FENCE_ERRORS, "unknown_type"))
@needs(Scope.WRITE, checks_names=True)
async def delete_many(request: Request, site: ThisPrimary, body: TrashRequest) -> Affected:
    """Move the blobs under `prefix`, or those with these `keys`, to the trash. With versioning they become versions."""
    refuse_conditions(request.headers)
    for name in body.keys or [body.prefix or ""]:
        request.auth.require(body.type, name)
    if body.keys is not None and body.prefix is None:
        return Affected(count=await trash.delete_keys(site, body.type, body.keys, request.user))
    if body.prefix is not None and body.keys is None:
        return Affected(count=await trash.delete_prefix(site, body.type, body.prefix, request.user))
    raise GeoblobError("invalid_request", "Give either `prefix` or `keys`.")


@router.post(
    "/trash/restore",
    response_model=None,
    responses={
        200: {"model": Restored},
        "2XX": {"model": Rewound, "description": "With `as_of`, the answer has these further fields."},
        **answers(*BODY_ERRORS, *FENCE_ERRORS, "unknown_type", "not_found", "key_taken"),
    },
)
@needs(Scope.WRITE, checks_names=True)
async def restore_from_trash(request: Request, site: ThisPrimary, body: RestoreRequest) -> Restored:
    """Bring back the blob with this `id`, or for each key that is named the one that was deleted last.

    With `as_of`, make the key or prefix what it was then: earlier blobs come back, and later ones are deleted.
    """
    refuse_conditions(request.headers)
    if body.id and body.key is None and not body.prefix:
        body.prefix = request.auth.prefix  # an id from elsewhere is then not found
    request.auth.require(body.type, body.key or body.prefix or "")
    if body.as_of:
        return await rewind(site, body, body.as_of, request.user)
    return await restore.restore(site, body, request.user)
