"""Serving a blob's bytes."""

import hashlib
from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import UTC
from email.utils import format_datetime
from typing import Annotated, Any

from fastapi import Query, Request, Response

from shared.db.catalog import StoredBlob
from shared.site import Site
from shared.store.contract import FileError
from shared.streams import CHUNK
from shared.tasks import in_thread
from shared.web.conditions import etag, is_unchanged, wanted_range
from shared.web.problems import STORE_ERRORS, answers
from shared.web.requests import Key, ThisSite, TypeName, api_router, header_parameters
from shared.web.scopes import needs
from shared.web.streaming import Stream
from shared.wire.access import Scope
from shared.wire.blobs import METADATA_HEADER_PREFIX, METADATA_WISH_HEADER, MODIFIED_AT_HEADER
from shared.wire.digests import format_digest
from shared.wire.errors import GeoblobError

router = api_router("Blobs")

_BYTES = {"content": {"*/*": {"schema": {"type": "string", "format": "binary"}}}}
CONTENT_ANSWERS: dict[int | str, dict[str, Any]] = {
    200: {"description": "The whole blob.", **_BYTES},
    206: {"description": "The range that was asked for.", **_BYTES},
    304: {"description": "The caller's copy is current."},
    **answers(
        "not_found",
        "unknown_type",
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
    local: Annotated[bool, Query(description="Answer from this site's copy or not at all.")] = False,
) -> Response:
    """The blob's bytes. `ETag` is the quoted SHA-256, and `Geoblob-Site` says whose copy this is.

    A whole download is hashed as it is sent, and is broken off before its end if it does not match.
    """
    return await serve(request, site, await site.catalog.find(StoredBlob, type, key), local=local)


async def serve(request: Request, site: Site, blob: StoredBlob, *, local: bool, hashed: bool = True) -> Response:
    """Answer with a blob's bytes. `hashed=False` is for a receiver that is known to check the bytes itself."""
    headers = _describe(blob)
    if request.headers.get(METADATA_WISH_HEADER) != "omit":
        # Starlette writes headers as Latin-1; this sends the UTF-8 that came in.
        headers |= {METADATA_HEADER_PREFIX + k: v.encode().decode("latin-1") for k, v in blob.metadata.items()}
    if await is_unchanged(request.headers, blob, site.catalog):
        return Response(status_code=304, headers={name: headers[name] for name in ("ETag", "Cache-Control")})
    head = request.method == "HEAD"
    part = None if head else wanted_range(request.headers, blob.sha256, blob.size)
    start, stop = part or (0, blob.size)
    headers["Content-Length"] = str(stop - start)
    if part:
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{blob.size}"

    async def answer(source: str, chunks: AsyncGenerator[bytes]) -> Response:
        headers["Geoblob-Site"] = source
        if head:
            async with aclosing(chunks):
                await anext(chunks, None)  # proves that there is a copy
            return Response(headers=headers)
        return await Stream.of(chunks, headers, 206 if part else 200)

    if head:
        stop = min(stop, 1)
    whole = stop - start == blob.size
    sha256 = blob.sha256 if hashed and whole else None
    # A secondary whose own link garbled the blob still gets it whole, since it checks what arrives.
    if blob.readable and (not blob.suspect or (whole and not hashed)):
        try:
            return await answer(site.name, _own_copy(site, blob, start, stop, sha256))
        except GeoblobError:
            if local:
                raise
    if local:
        raise site.no_copy(blob)
    source, chunks = await site.read_elsewhere(blob, start, stop)
    return await answer(source, _relayed(site, blob, _checked(chunks, stop - start, sha256)))


async def _own_copy(site: Site, blob: StoredBlob, start: int, stop: int, sha256: str | None) -> AsyncGenerator[bytes]:
    try:
        async with aclosing(_checked(site.store.read(blob.file_name, start, stop), stop - start, sha256)) as chunks:
            async for chunk in chunks:
                yield chunk
    except (FileError, _WrongBytes):
        await site.suspect([blob.id])
        raise site.no_copy(blob) from None


async def _relayed(site: Site, blob: StoredBlob, checked: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
    try:
        async with aclosing(checked):
            async for chunk in checked:
                yield chunk
    except _WrongBytes:
        await site.suspect_elsewhere(blob)
        raise


class _WrongBytes(GeoblobError):
    def __init__(self) -> None:
        super().__init__("blob_unavailable", "The copy does not match the blob's size and checksum.")


async def _checked(chunks: AsyncGenerator[bytes], size: int, sha256: str | None) -> AsyncGenerator[bytes]:
    """Pass the chunks on, but the last only once the bytes are known to be right, so no wrong download completes.

    A short body is held back whole, so that a wrong one can still be refused, or be read from another site.
    """
    digest = hashlib.sha256()
    is_short = size <= CHUNK
    held: list[bytes] = []
    async with aclosing(chunks):
        async for chunk in chunks:
            if (size := size - len(chunk)) < 0:
                raise _WrongBytes
            if sha256 and len(chunk) > CHUNK // 16:
                await in_thread(digest.update, chunk)
            elif sha256:
                digest.update(chunk)
            if is_short or not size:
                held.append(chunk)
            else:
                yield chunk
    if size or (sha256 and digest.hexdigest() != sha256):
        raise _WrongBytes
    yield b"".join(held)


def _describe(blob: StoredBlob) -> dict[str, str]:
    headers = {
        "Content-Type": blob.content_type,
        "ETag": etag(blob.sha256),
        "Repr-Digest": format_digest(blob.sha256),
        "Last-Modified": format_datetime(blob.last_modified.astimezone(UTC), usegmt=True),
        "Accept-Ranges": "bytes",
        "Cache-Control": "private, no-cache, no-transform",
        "Geoblob-Id": str(blob.id),
        # A blob is anyone's upload: a browser must never run it as a page of this site.
        "Content-Security-Policy": "sandbox; default-src 'none'",
        "Cross-Origin-Resource-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }
    if blob.modified_at:
        headers[MODIFIED_AT_HEADER] = blob.modified_at.isoformat()
    return headers
