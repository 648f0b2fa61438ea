"""The writes that `push` is made of: batches, and new times and modes."""

from fastapi import Request

from primary_service.blobs.batch import write_batch
from primary_service.blobs.receiving import Receiver
from primary_service.blobs.touch import touch
from primary_service.replication import waiting
from primary_service.routes import ThisPrimary
from primary_service.routes.blobs import UPLOAD_ERRORS, while_connected, writer_of
from primary_service.routes.upload_headers import check_head
from shared.db.twins import twins_of
from shared.web.conditions import refuse_conditions
from shared.web.problems import BODY_ERRORS, answers
from shared.web.requests import TypeName, api_router, body_of, file_body
from shared.web.scopes import needs
from shared.wire.access import Scope
from shared.wire.batches import BatchResult, Checksums
from shared.wire.blobs import WAIT_TIMEOUT
from shared.wire.errors import FENCE_ERRORS
from shared.wire.keys import check_any_key
from shared.wire.touch import Touched, TouchRequest

router = api_router("Blobs")


@router.post(
    "/batches/{type}",
    responses=answers(*UPLOAD_ERRORS, "digest_mismatch", "replication_timeout"),
    openapi_extra=file_body(),
)
@needs(Scope.CREATE, checks_names=True)
async def upload_batch(request: Request, site: ThisPrimary, type: TypeName) -> BatchResult:
    """Store up to 2,000 blobs in one transaction, each with its description. The manual has the body's format."""
    check_head(request.headers, type, "")
    refuse_conditions(request.headers)
    await site.refuse_if_fenced()
    request.auth.require(type, request.auth.prefix)
    copies = (await site.catalog.type_named(type)).wait_for_copies
    body = body_of(request, site.settings.max_blob_size + site.settings.max_archive_size, "A batch")
    async with write_batch(site, stop_at_mismatch=True) as batch:
        result = await (receiver := Receiver(writer_of(request), batch, type, request.auth)).take(body)
    if copies:
        verified = waiting.until_verified(site, receiver.stored, copies, WAIT_TIMEOUT, or_successors=True)
        await while_connected(request, verified)
    return result


@router.post("/holdings", responses=answers(*BODY_ERRORS))
@needs(Scope.CREATE, checks_names=True)
async def which_are_held(request: Request, site: ThisPrimary, body: Checksums) -> Checksums:
    """Those of the checksums whose bytes this token could read here. A batch need not send them."""
    return Checksums(sha256s=[*await twins_of(site.db, {*body.sha256s}, request.auth)])


@router.post("/touch", responses=answers(*BODY_ERRORS, "unknown_type", *FENCE_ERRORS))
@needs(Scope.WRITE, checks_names=True)
async def set_times(request: Request, site: ThisPrimary, body: TouchRequest) -> Touched:
    """Give each key's blob this time, and this mode and owner, if it has this SHA-256. The rest of it stays."""
    refuse_conditions(request.headers)
    request.auth.require(body.type, request.auth.prefix)
    for each in body.blobs:
        request.auth.require(body.type, check_any_key(each.key))
    await site.catalog.check_type(body.type)
    touched = await touch(site, body.type, body.blobs, request.user)
    return Touched(missed=[each.key for each in body.blobs if each.key not in touched])
