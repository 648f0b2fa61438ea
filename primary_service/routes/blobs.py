"""Uploading and deleting."""

from collections.abc import Coroutine
from typing import Annotated, Any
from uuid import UUID

from fastapi import Query, Request, Response

from primary_service.blobs import archive, trash
from primary_service.blobs.locking import may_bypass
from primary_service.blobs.put import Writer
from primary_service.blobs.upload import Upload, Written, limited_to_scope
from primary_service.replication import waiting
from primary_service.routes import ThisPrimary
from primary_service.routes.upload_headers import (
    DigestAtTheEnd,
    check_head,
    description_in,
    precondition_in,
)
from primary_service.site import Primary
from shared.db.history import Entry, no_such_version
from shared.tasks import race
from shared.web.conditions import etag, refuse_conditions
from shared.web.problems import BODY_ERRORS, STORE_ERRORS, answers
from shared.web.requests import Key, Prefix, TypeName, VersionId, api_router, body_of, file_body, header_parameters
from shared.web.scopes import needs
from shared.web.streaming import disconnected
from shared.wire.access import Scope
from shared.wire.blobs import LONGEST_WAIT, WAIT_TIMEOUT, ArchiveResult, Blob, WaitRequest
from shared.wire.digests import parse_digests
from shared.wire.errors import FENCE_ERRORS, GeoblobError
from shared.wire.keys import check_any_key, check_key

router = api_router("Blobs")

Wait = Annotated[int, Query(ge=0, le=1000, description="Answer only once this many secondaries have verified it.")]
Timeout = Annotated[float, Query(ge=0, le=LONGEST_WAIT, description="For how many seconds to wait for that.")]

UPLOAD_ERRORS = (*BODY_ERRORS, "unknown_type", *STORE_ERRORS, *FENCE_ERRORS)
_PUT_ERRORS = (
    *UPLOAD_ERRORS,
    *("precondition_failed", "unsupported_encoding", "invalid_digest", "digest_mismatch", "replication_timeout"),
)
_IF_MATCH = {
    "If-Match": "Only if the key's blob has this ETag.",
    "If-Unmodified-Since": "Only if the key's `Last-Modified` is not later.",
}
_WRITE_HEADERS = {
    "If-None-Match": "`*` writes only a new key.",
    **_IF_MATCH,
    "Geoblob-Meta-Commit": "Any `Geoblob-Meta-*` header is kept in `metadata`.",
    "Geoblob-Modified-At": "The source file's modification time, in RFC 3339.",
}
_PUT_HEADERS = header_parameters(
    {"Content-Digest": "`sha-256=:BASE64:` of the body. A mismatch stores nothing.", **_WRITE_HEADERS}
)


@router.put(
    "/blobs/{type}/{key:path}",
    status_code=201,
    response_description="The key is new.",
    responses={
        200: {"model": Blob, "description": "The key had a blob."},
        **answers(*_PUT_ERRORS),
    },
    openapi_extra=_PUT_HEADERS | file_body(),
)
@needs(Scope.CREATE)
async def upload(
    request: Request,
    response: Response,
    site: ThisPrimary,
    type: TypeName,
    key: Key,
    wait: Wait = 0,
    timeout: Timeout = WAIT_TIMEOUT,
) -> Blob:
    """Store the raw body as the key's blob. The answer means that it is on stable storage.

    Other bytes make a new blob and move the old one to the trash. The same bytes keep the id and heal a damaged copy.
    With versioning the old one stays as a version.
    """
    headers = request.headers
    digests = parse_digests(",".join(headers.getlist("content-digest"))) if "content-digest" in headers else {}
    size = int(headers["content-length"]) if "content-length" in headers else None
    body = body_of(request, site.settings.max_blob_size, "A blob")
    written = await writer_of(request).put(
        type, _upload_in(request, site, type, key, size, digests), body, request.user
    )
    return await _answer(request, response, site, written, wait, timeout)


@router.put(
    "/streams/{type}/{key:path}",
    status_code=201,
    response_model=Blob,
    response_description="The key is new.",
    responses={
        200: {"model": Blob, "description": "The key had a blob."},
        204: {"description": "The body was empty, so nothing was stored. A stream would be taken."},
        **answers(*_PUT_ERRORS),
    },
    openapi_extra=header_parameters(_WRITE_HEADERS) | file_body(),
)
@needs(Scope.CREATE)
async def upload_stream(
    request: Request,
    response: Response,
    site: ThisPrimary,
    type: TypeName,
    key: Key,
    wait: Wait = 0,
    timeout: Timeout = WAIT_TIMEOUT,
) -> Blob | Response:
    """Store a body whose SHA-256 is known only at its end: the blob's bytes, and then the 32 bytes of that digest."""
    if "content-digest" in request.headers:
        raise GeoblobError("invalid_digest", "A stream's digest is at its end; leave out Content-Digest.")
    body = DigestAtTheEnd(body_of(request, site.settings.max_blob_size + DigestAtTheEnd.SIZE, "A blob"))
    upload = _upload_in(request, site, type, key, None, body.digests)
    if request.headers.get("content-length") == "0":
        await writer_of(request).refuse_if_doomed(type, upload)
        return Response(status_code=204)
    written = await writer_of(request).put(type, upload, body.content(), request.user)
    return await _answer(request, response, site, written, wait, timeout)


def writer_of(request: Request) -> Writer:
    writer: Writer = request.app.state.writer
    return writer


def _upload_in(
    request: Request, site: Primary, type: str, key: str, size: int | None, digests: dict[str, str]
) -> Upload:
    check_head(request.headers, type, key)
    description = description_in(request.headers, site.settings.max_metadata_size)
    return Upload(
        check_key(key), description, size, digests, limited_to_scope(request.auth, precondition_in(request.headers))
    )


async def _answer(
    request: Request, response: Response, site: Primary, written: Written, wait: int, timeout: float
) -> Blob:
    """Acknowledge a write, once it has the copies that the caller or its type asks for."""
    if copies := max(wait, written.copies_wanted):
        stored = written.blob.model_dump(mode="json", include=set(Blob.model_fields))
        verified = waiting.until_verified(site, [written.blob.id], copies, timeout, or_successors=not wait, blob=stored)
        await while_connected(request, verified)
    response.status_code = 201 if written.new_key else 200
    response.headers["ETag"] = etag(written.blob.sha256)
    return written.blob


@router.post(
    "/blobs/{type}",
    responses=answers(
        *UPLOAD_ERRORS,
        "broken_archive",
        "unsupported_encoding",
        "digest_mismatch",
        "blob_unavailable",
        "replication_timeout",
    ),
    openapi_extra=file_body("application/x-tar"),
)
@needs(Scope.CREATE, checks_names=True)
async def upload_archive(
    request: Request,
    site: ThisPrimary,
    type: TypeName,
    prefix: Prefix = "",
    wait: Wait = 0,
    timeout: Timeout = WAIT_TIMEOUT,
) -> ArchiveResult:
    """Store each regular file and hard link of a tar archive (plain, gzip, bzip2 or xz) as the blob `prefix/name`."""
    if "content-digest" in request.headers:
        raise GeoblobError("invalid_request", "Members are stored as they arrive, so Content-Digest cannot guard them.")
    check_head(request.headers, type, prefix)
    refuse_conditions(request.headers)
    await site.refuse_if_fenced()
    request.auth.require(type, request.auth.prefix)
    copies = max(wait, (await site.catalog.type_named(type)).wait_for_copies)
    limits = site.settings
    framing = (limits.max_archive_members + 1) * 4096 + 2**20  # headers and padding
    body = body_of(request, limits.max_archive_size + framing, "An archive")
    ids: list[UUID] = []
    result = await archive.ingest_archive(site, type, prefix, body, request.auth, ids.extend if copies else None)
    if copies:
        verified = waiting.until_verified(site, ids, copies, timeout, or_successors=not wait, **result.model_dump())
        await while_connected(request, verified)
    return result


@router.post(
    "/wait", status_code=204, responses=answers(*BODY_ERRORS, "unknown_type", "not_found", "replication_timeout")
)
@needs(Scope.READ, checks_names=True)
async def wait_for_copies(request: Request, site: ThisPrimary, body: WaitRequest) -> None:
    """Answer once this many secondaries have verified the blobs that these keys have now."""
    for key in body.keys:
        request.auth.require(body.type, check_any_key(key))
    ids = await site.catalog.ids_of(body.type, body.keys)
    await while_connected(request, waiting.until_verified(site, ids, body.secondaries, body.timeout))


async def while_connected(request: Request, wait: Coroutine[Any, Any, None]) -> None:
    await race(wait, disconnected(request.receive))


@router.delete(
    "/blobs/{type}/{key:path}",
    status_code=204,
    responses=answers("unknown_type", "not_found", "precondition_failed", "locked", *FENCE_ERRORS),
    openapi_extra=header_parameters(_IF_MATCH),
)
@needs(Scope.WRITE)
async def delete(
    request: Request,
    site: ThisPrimary,
    type: TypeName,
    key: Key,
    version: VersionId = None,
    bypass_governance: Annotated[bool, Query(description="Lets an admin delete a version under such a lock.")] = False,
) -> None:
    """Move the key's blob to the trash. With versioning it becomes a version.

    With `version`, that one moves to the trash. If it was live, the version before it becomes live.
    """
    if "as_of" in request.query_params:
        raise GeoblobError("invalid_request", "A delete takes no `as_of`. Name a `version`.")
    if version:
        refuse_conditions(request.headers)
        bypass = may_bypass(request.auth, bypass_governance)
        [outcome] = await trash.delete_versions(site, type, [(key, version)], request.user, bypass=bypass)
        if not isinstance(outcome, Entry):
            raise outcome or no_such_version(type, key, version)
    elif not await trash.delete_keys(site, type, [key], request.user, precondition_in(request.headers)):
        raise GeoblobError("not_found", f"There is no blob {type}/{check_key(key)}.")
