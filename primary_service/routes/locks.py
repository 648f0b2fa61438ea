"""Locking blobs."""

from fastapi import Request

from primary_service.blobs import locking
from primary_service.routes import ThisPrimary
from shared.db.history import no_such_version
from shared.web.conditions import refuse_conditions
from shared.web.problems import BODY_ERRORS, answers
from shared.web.requests import api_router
from shared.web.scopes import needs
from shared.wire.access import Scope
from shared.wire.errors import FENCE_ERRORS, GeoblobError
from shared.wire.keys import check_any_key
from shared.wire.locks import Locked, LockRequest

router = api_router("Versions")


@router.post("/locks", responses=answers(*BODY_ERRORS, *FENCE_ERRORS, "unknown_type", "not_found", "locked"))
@needs(Scope.WRITE, checks_names=True)
async def lock(request: Request, site: ThisPrimary, body: LockRequest) -> Locked:
    """Keep blobs until a date, or put them under a legal hold. A locked blob that loses its key stays as a version."""
    refuse_conditions(request.headers)
    request.auth.require(body.type, body.key or body.prefix or "")
    if body.key is None or body.all_versions:
        return await locking.lock_many(site, body, request.auth)
    if await locking.lock_one(site, body.type, (check_any_key(body.key), body.version), body, request.auth):
        return Locked(count=1)
    if body.version:
        raise no_such_version(body.type, body.key, body.version)
    raise GeoblobError("not_found", f"There is no blob {body.type}/{body.key}.")
