"""Serving a blob's bytes."""

from datetime import UTC
from email.utils import format_datetime
from typing import Any

from fastapi import Request, Response

from shared.db.as_of import find_then
from shared.db.catalog import StoredBlob
from shared.db.history import find_version, no_such_version
from shared.reading import begin_reading
from shared.site import Site
from shared.web.conditions import etag, is_unchanged, wanted_range
from shared.web.problems import STORE_ERRORS, answers
from shared.web.requests import AsOf, Key, Local, ThisSite, TypeName, VersionId, api_router, header_parameters
from shared.web.scopes import needs
from shared.web.signed_links import is_link
from shared.web.streaming import Stream
from shared.wire.access import Scope
from shared.wire.blobs import METADATA_HEADER_PREFIX, METADATA_WISH_HEADER, MODIFIED_AT_HEADER
from shared.wire.digests import format_digest
from shared.wire.errors import GeoblobError
from shared.wire.headers import as_header

router = api_router("Blobs")

SANDBOX = {"Content-Security-Policy": "sandbox; default-src 'none'", "X-Content-Type-Options": "nosniff"}
"""A blob is anyone's upload: a browser must never run it as a page of this site."""
LENDABLE = {"Cross-Origin-Resource-Policy": "cross-origin"}
"""For an answer that does not depend on the dashboard's cookie, so that other sites' pages may show it."""
_BYTES = {"content": {"*/*": {"schema": {"type": "string", "format": "binary"}}}}
CONTENT_ANSWERS: dict[int | str, dict[str, Any]] = {
    200: {"description": "The whole blob.", **_BYTES},
    206: {"description": "The range that was asked for.", **_BYTES},
    304: {"description": "The caller's copy is current."},
    **answers(
        "not_found",
        "unknown_type",
        "blob_deleted",
        "precondition_failed",
        "range_not_satisfiable",
        "blob_unavailable",
        *STORE_ERRORS,
    ),
}
_HEADERS = header_parameters(
    {
        "Range": "One range, such as `bytes=0-99`.",
        "If-None-Match": "Answers 304 if the ETag is one of these.",
        "Geoblob-Metadata": "`omit` leaves out the `Geoblob-Meta-*` headers, for a client that takes only a few.",
        "If-Match": "Answers 412 unless the ETag is one of these.",
    }
)
_ROUTE: dict[str, Any] = {"response_class": Response, "responses": CONTENT_ANSWERS, "openapi_extra": _HEADERS}


@router.head("/blobs/{type}/{key:path}", name="read_headers", **_ROUTE)
@router.get("/blobs/{type}/{key:path}", **_ROUTE)
@needs(Scope.READ)
async def download(
    request: Request,
    site: ThisSite,
    type: TypeName,
    key: Key,
    local: Local = False,
    version: VersionId = None,
    as_of: AsOf = None,
) -> Response:
    """The blob's bytes. `ETag` is the quoted SHA-256, and `Geoblob-Site` says whose copy this is.

    A whole download is hashed as it is sent, and is broken off before its end if it does not match.
    """
    if version and as_of:
        raise GeoblobError("invalid_request", "Give either `version` or `as_of`.")
    if as_of:
        blob: StoredBlob = await find_then(site.catalog, type, key, as_of)
    elif not version:
        blob = await site.catalog.find(StoredBlob, type, key)
    elif not (blob_or_marker := await find_version(site.catalog, type, key, version)) or blob_or_marker.is_marker:
        raise no_such_version(type, key, version)
    else:
        blob = blob_or_marker
    if not is_link(request):
        return await serve(request, site, blob, local=local)
    response = await serve(request, site, blob.model_copy(update={"metadata": {}}), local=False)
    response.headers.update(LENDABLE)
    return response


async def serve(request: Request, site: Site, blob: StoredBlob, *, local: bool, hashed: bool = True) -> Response:
    """Answer with a blob's bytes. `hashed=False` is for a receiver that is known to check the bytes itself."""
    headers = _describe(blob)
    if request.headers.get(METADATA_WISH_HEADER) != "omit":
        headers |= {METADATA_HEADER_PREFIX + name: as_header(value) for name, value in blob.metadata.items()}
    if await is_unchanged(request.headers, blob, site.catalog):
        return Response(status_code=304, headers={name: headers[name] for name in ("ETag", "Cache-Control")})
    head = request.method == "HEAD"
    part = None if head else wanted_range(request.headers, blob.sha256, blob.size)
    start, stop = part or (0, blob.size)
    headers["Content-Length"] = str(stop - start)
    if part:
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{blob.size}"

    # A HEAD reads one byte, which proves that there is a copy.
    reading = await begin_reading(site, blob, start, min(stop, 1) if head else stop, local=local, hashed=hashed)
    headers["Geoblob-Site"] = reading.site_name
    if head:
        await reading.rest.aclose()
        return Response(headers=headers)
    return Stream(reading.first, reading.rest, 206 if part else 200, headers)


def _describe(blob: StoredBlob) -> dict[str, str]:
    headers = {
        "Content-Type": blob.content_type,
        "ETag": etag(blob.sha256),
        "Repr-Digest": format_digest(blob.sha256),
        "Last-Modified": format_datetime(blob.last_modified.astimezone(UTC), usegmt=True),
        "Accept-Ranges": "bytes",
        "Cache-Control": "private, no-cache, no-transform",
        "Geoblob-Id": str(blob.id),
        **SANDBOX,
        "Cross-Origin-Resource-Policy": "same-origin",
    }
    if blob.modified_at:
        headers[MODIFIED_AT_HEADER] = blob.modified_at.isoformat()
    return headers
