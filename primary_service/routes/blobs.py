"""Uploading and deleting."""

import hashlib
from collections.abc import Coroutine
from typing import Annotated, Any
from uuid import UUID

from fastapi import Query, Request, Response

from primary_service.blobs import archive, ingest, trash
from primary_service.blobs.grouping import GROUPED_UP_TO, Grouper
from primary_service.blobs.ids import new_target
from primary_service.blobs.touch import touch
from primary_service.replication import waiting
from primary_service.routes import ThisPrimary
from primary_service.routes.upload_headers import (
    DigestAtTheEnd,
    check_head,
    checked_against,
    description_in,
    precondition_in,
    require_digest,
)
from primary_service.site import Primary
from shared.db.catalog import StoredBlob
from shared.tasks import race
from shared.web.conditions import WRITE_CONDITIONS, etag, refuse_conditions
from shared.web.problems import BODY_ERRORS, STORE_ERRORS, answers
from shared.web.requests import Key, Prefix, TypeName, api_router, body_of, file_body, header_parameters
from shared.web.scopes import needs
from shared.web.streaming import disconnected
from shared.wire.access import Scope
from shared.wire.blobs import LONGEST_WAIT, WAIT_TIMEOUT, ArchiveResult, Blob, WaitRequest
from shared.wire.digests import parse_digests
from shared.wire.errors import FENCE_ERRORS, GeoblobError
from shared.wire.keys import check_key
from shared.wire.touch import Touched, TouchRequest

router = api_router("Blobs")

Wait = Annotated[int, Query(ge=0, le=1000, description="Answer only once this many secondaries have verified it.")]
Timeout = Annotated[float, Query(ge=0, le=LONGEST_WAIT, description="For how many seconds to wait for that.")]

_UPLOAD_ERRORS = (*BODY_ERRORS, "unknown_type", *STORE_ERRORS, *FENCE_ERRORS)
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
        **answers(
            *_UPLOAD_ERRORS,
            "precondition_failed",
            "unsupported_encoding",
            "invalid_digest",
            "digest_mismatch",
            "replication_timeout",
        ),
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
    """
    headers = request.headers
    digests = parse_digests(",".join(headers.getlist("content-digest"))) if "content-digest" in headers else {}
    size = int(headers["content-length"]) if "content-length" in headers else None
    description, precondition = await _read_head(request, site, type, key, size, digests.get("sha256"))
    body = body_of(request, site.settings.max_blob_size, "A blob")
    if "sha512" in digests:
        body = checked_against(body, "sha512", digests["sha512"])
    if size is not None and size <= GROUPED_UP_TO:
        content = b"".join([chunk async for chunk in body])
        if "sha256" in digests:
            require_digest(hashlib.sha256(content).hexdigest(), digests["sha256"])
        grouper: Grouper = request.app.state.grouper
        written = await grouper.put(type, key, content, description, request.user, precondition)
    else:
        await site.refuse_if_fenced()
        async with site.store.drafts() as drafts:
            draft = await drafts.write(new_target(size), body)
            require_digest(draft.sha256, digests.get("sha256", draft.sha256))
            upload = ingest.Upload(key, draft, description, precondition)
            written = await ingest.commit_one(site, drafts, type, upload, request.user)
    if wait:
        stored = written.blob.model_dump(mode="json", include=set(Blob.model_fields))
        await _while_connected(request, waiting.until_verified(site, [written.blob.id], wait, timeout, blob=stored))
    return _answer(response, written)


@router.put(
    "/streams/{type}/{key:path}",
    status_code=201,
    response_model=Blob,
    response_description="The key is new.",
    responses={
        200: {"model": Blob, "description": "The key had a blob."},
        204: {"description": "The body was empty, so nothing was stored. A stream would be taken."},
        **answers(*_UPLOAD_ERRORS, "precondition_failed", "unsupported_encoding", "invalid_digest", "digest_mismatch"),
    },
    openapi_extra=header_parameters(_WRITE_HEADERS) | file_body(),
)
@needs(Scope.CREATE)
async def upload_stream(
    request: Request, response: Response, site: ThisPrimary, type: TypeName, key: Key
) -> Blob | Response:
    """Store a body whose SHA-256 is known only at its end: the blob's bytes, and then the 32 bytes of that digest."""
    if "content-digest" in request.headers:
        raise GeoblobError("invalid_digest", "A stream's digest is at its end; leave out Content-Digest.")
    description, precondition = await _read_head(request, site, type, key, None, None)
    await site.refuse_if_fenced()
    if request.headers.get("content-length") == "0":
        return Response(status_code=204)
    body = DigestAtTheEnd(body_of(request, site.settings.max_blob_size + DigestAtTheEnd.SIZE, "A blob"))
    async with site.store.drafts() as drafts:
        draft = await drafts.write(new_target(), body.content())
        require_digest(draft.sha256, body.sha256())
        upload = ingest.Upload(key, draft, description, precondition)
        return _answer(response, await ingest.commit_one(site, drafts, type, upload, request.user))


async def _read_head(
    request: Request, site: Primary, type: str, key: str, size: int | None, sha256: str | None
) -> tuple[ingest.Description, ingest.Precondition]:
    """What the headers ask for. It raises for an upload that is bound to fail, before its body is read."""
    headers = request.headers
    check_head(headers, type, key)
    await site.catalog.check_type(type)
    check_key(key)
    description = description_in(headers, site.settings.max_metadata_size)
    precondition = ingest.within(request.auth, precondition_in(headers))
    if any(name in headers for name in WRITE_CONDITIONS) or not request.auth.has(Scope.WRITE):
        _refuse_if_doomed(precondition, await site.catalog.live(StoredBlob, type, key), size, sha256)
    return description, precondition


def _answer(response: Response, written: ingest.Written) -> Blob:
    response.status_code = 201 if written.new_key else 200
    response.headers["ETag"] = etag(written.blob.sha256)
    return written.blob


def _refuse_if_doomed(
    check: ingest.Precondition, holder: StoredBlob | None, size: int | None, sha256: str | None
) -> None:
    """Spare the caller the upload. The commit checks again."""
    try:
        check(holder)
    except ingest.MayNotOverwrite:
        if not (holder and size in (None, holder.size) and sha256 in (None, holder.sha256)):
            raise


@router.post(
    "/blobs/{type}",
    responses=answers(
        *_UPLOAD_ERRORS,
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
    limits = site.settings
    framing = (limits.max_archive_members + 1) * 4096 + 2**20  # headers and padding
    body = body_of(request, limits.max_archive_size + framing, "An archive")
    ids: list[UUID] = []
    result = await archive.ingest_archive(site, type, prefix, body, request.auth, ids.extend if wait else None)
    if wait:
        await _while_connected(request, waiting.until_verified(site, ids, wait, timeout, **result.model_dump()))
    return result


@router.post("/touch", responses=answers(*BODY_ERRORS, "unknown_type", *FENCE_ERRORS))
@needs(Scope.WRITE, checks_names=True)
async def set_times(request: Request, site: ThisPrimary, body: TouchRequest) -> Touched:
    """Give each key's blob this modification time, if it has this SHA-256. Its bytes, type and metadata stay."""
    refuse_conditions(request.headers)
    request.auth.require(body.type, request.auth.prefix)
    for each in body.blobs:
        request.auth.require(body.type, check_key(each.key))
    await site.catalog.check_type(body.type)
    touched = await touch(site, body.type, body.blobs)
    return Touched(missed=[each.key for each in body.blobs if each.key not in touched])


@router.post(
    "/wait", status_code=204, responses=answers(*BODY_ERRORS, "unknown_type", "not_found", "replication_timeout")
)
@needs(Scope.READ, checks_names=True)
async def wait_for_copies(request: Request, site: ThisPrimary, body: WaitRequest) -> None:
    """Answer once this many secondaries have verified the blobs that these keys have now."""
    for key in body.keys:
        request.auth.require(body.type, check_key(key))
    ids = await site.catalog.ids_of(body.type, body.keys)
    await _while_connected(request, waiting.until_verified(site, ids, body.secondaries, body.timeout))


async def _while_connected(request: Request, wait: Coroutine[Any, Any, None]) -> None:
    await race(wait, disconnected(request.receive))


@router.delete(
    "/blobs/{type}/{key:path}",
    status_code=204,
    responses=answers("unknown_type", "not_found", "precondition_failed", *FENCE_ERRORS),
    openapi_extra=header_parameters(_IF_MATCH),
)
@needs(Scope.WRITE)
async def delete(request: Request, site: ThisPrimary, type: TypeName, key: Key) -> None:
    """Move the key's blob to the trash."""
    if not await trash.delete_keys(site, type, [key], request.user, precondition_in(request.headers)):
        raise GeoblobError("not_found", f"There is no blob {type}/{key}.")
