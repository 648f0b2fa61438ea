"""Copying and moving blobs, and the dry run of a delete."""

from fastapi import Request

from primary_service.blobs.preview import preview_delete
from primary_service.replication.relocation import Relocation
from primary_service.routes import ThisPrimary
from primary_service.routes.blobs import UPLOAD_ERRORS
from shared.web.conditions import refuse_conditions
from shared.web.problems import BODY_ERRORS, answers
from shared.web.requests import api_router
from shared.web.scopes import needs
from shared.wire.access import Scope
from shared.wire.copying import Copied, CopyRequest, DeletePreview, DeletePreviewRequest
from shared.wire.errors import FENCE_ERRORS

router = api_router("Folders")

_ERRORS = (*UPLOAD_ERRORS, "not_found", "key_taken", "blob_unavailable", "replication_timeout")


@router.post("/copy", responses=answers(*_ERRORS))
@needs(Scope.CREATE, checks_names=True)
async def copy_blobs(request: Request, site: ThisPrimary, body: CopyRequest) -> Copied:
    """Copy a blob, or all under a prefix, with their descriptions. No bytes travel, to here or to a secondary.

    Under a prefix, a blob that cannot be copied is named in `failures`, and the rest goes on.
    """
    refuse_conditions(request.headers)
    return await Relocation(site, body, request.auth, move=False).run(request.is_disconnected)


@router.post("/move", responses=answers(*_ERRORS, "precondition_failed"))
@needs(Scope.WRITE, checks_names=True)
async def move_blobs(request: Request, site: ThisPrimary, body: CopyRequest) -> Copied:
    """Copy, and then delete each source, unless it or its copy has changed meanwhile. It is safe to repeat."""
    refuse_conditions(request.headers)
    return await Relocation(site, body, request.auth, move=True).run(request.is_disconnected)


@router.post("/trash/preview", responses=answers(*BODY_ERRORS, *FENCE_ERRORS, "unknown_type", "not_found", "locked"))
@needs(Scope.WRITE, checks_names=True)
async def preview_a_delete(request: Request, site: ThisPrimary, body: DeletePreviewRequest) -> DeletePreview:
    """What a delete of this key, version or prefix would take. Nothing changes."""
    request.auth.require(body.type, body.name)
    return await preview_delete(site, body, request.auth)
