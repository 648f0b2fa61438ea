"""What secondaries call. Only site tokens open these routes."""

from collections.abc import AsyncGenerator, AsyncIterator
from typing import Annotated, Any, cast
from uuid import UUID

from fastapi import Depends, Query, Request, Response

from primary_service.replication import changes, content, heartbeat, repair, returns, waiting
from primary_service.routes import ThisPrimary
from primary_service.s3.service import PrimaryService
from shared.s3.door import largest_body
from shared.store.contract import LocalStore
from shared.streams import SENDS_FILES
from shared.tasks import in_thread
from shared.web import download
from shared.web.conditions import wanted_range
from shared.web.problems import BODY_ERRORS, STORE_ERRORS, answers
from shared.web.requests import api_router, body_of, file_body
from shared.web.streaming import Stream
from shared.wire import frames
from shared.wire.blobs import DEFAULT_CONTENT_TYPE, MAX_PAGE
from shared.wire.errors import FENCE_ERRORS, GeoblobError
from shared.wire.packing import PACKING_HEADER, ZSTD, pack, packs_well
from shared.wire.recovery import Returned
from shared.wire.replication import (
    BATCH_BYTES,
    PROTOCOL_HEADER,
    PROTOCOL_VERSION,
    BlobIds,
    FeedPage,
    Heartbeat,
    HeartbeatReply,
)


async def check_protocol(request: Request) -> None:
    if (version := request.headers.get(PROTOCOL_HEADER, str(PROTOCOL_VERSION))) != str(PROTOCOL_VERSION):
        detail = f"The primary speaks protocol {PROTOCOL_VERSION}, not {version[:20]!r}. Upgrade the older site."
        raise GeoblobError("unsupported_protocol", detail)


router = api_router("Replication", Depends(check_protocol))

_PAGE_WORTH_PACKING = 2**14


def _may_pack(request: Request) -> bool:
    return request.headers.get(PACKING_HEADER) == ZSTD


def _may_send_files(request: Request, site: ThisPrimary) -> bool:
    return SENDS_FILES in request.scope.get("extensions", ()) and isinstance(site.store, LocalStore)


@router.get(
    "/replication/changes",
    response_model=FeedPage,
    responses=answers("unsupported_protocol", "invalid_cursor", "foreign_primary", "unknown_history"),
)
async def list_changes(
    request: Request,
    site: ThisPrimary,
    cursor: str | None = None,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 1000,
    wait: Annotated[float, Query(ge=0, le=60, description="Seconds to wait for a change if there is none.")] = 0,
    latest: Annotated[bool, Query(description="Skip to the last `limit` positions of the feed.")] = False,
) -> Response:
    """Blobs, deleted ones included, in the order in which their last change committed."""
    page = (await changes.poll(site, request.user, cursor, limit, wait, latest)).encode()
    if _may_pack(request) and len(page) > _PAGE_WORTH_PACKING:
        return Response(await in_thread(pack, page), headers={PACKING_HEADER: ZSTD}, media_type=DEFAULT_CONTENT_TYPE)
    return Response(page, media_type="application/json")


@router.post(
    "/replication/content",
    response_class=Response,
    responses={
        200: {"content": {frames.MEDIA_TYPE: {"schema": {"type": "string", "format": "binary"}}}},
        **answers(*BODY_ERRORS, "unsupported_protocol", *STORE_ERRORS),
    },
)
async def send_batch(request: Request, site: ThisPrimary, body: BlobIds) -> Response:
    """Many blobs of up to 4 MiB each, one frame per id."""
    pieces = content.frames(site, body.ids, may_pack=_may_pack(request), as_files=_may_send_files(request, site))
    return await Stream.of(pieces, {"Content-Type": frames.MEDIA_TYPE})


@router.get(
    "/replication/content/{id}",
    response_class=Response,
    responses=download.CONTENT_ANSWERS | answers("unsupported_protocol", "blob_deleted", common=False),
)
async def send_one(
    request: Request,
    site: ThisPrimary,
    id: UUID,
    trash: Annotated[
        bool, Query(description="Send a deleted blob too, for a reader at a site that is behind.")
    ] = False,
) -> Response:
    """One blob of any size, with `Range`. Its metadata is in the feed, and is left out here."""
    # As headers, the metadata could be more than a secondary, or a proxy on the way, accepts.
    blob = (await content.blob_to_send(site, id, from_trash=trash)).model_copy(update={"metadata": {}})
    response = await download.serve(request, site, blob, local=True, hashed=False)
    response.headers["Cache-Control"] = "no-store, no-transform"
    if not isinstance(response, Stream):
        return response
    first, rest = cast(bytes, response.first), cast(AsyncGenerator[bytes], response.rest)
    if _may_pack(request) and packs_well(first):
        headers = {name: value for name, value in response.headers.items() if name != "content-length"}
        headers |= {PACKING_HEADER: ZSTD, "content-type": frames.MEDIA_TYPE}
        return await Stream.of(content.in_packed_frames(id, first, rest), headers, response.status_code)
    start, stop = wanted_range(request.headers, blob.sha256, blob.size) or (0, blob.size)
    if _may_send_files(request, site) and start + len(first) < stop:
        await rest.aclose()
        response.rest = content.as_a_file(site, blob, start + len(first), stop)
    return response


@router.post("/replication/doubts", status_code=202, responses=answers(*BODY_ERRORS, "unsupported_protocol"))
async def report_doubts(site: ThisPrimary, body: BlobIds) -> None:
    """Blobs that reached a secondary with the wrong checksum. The primary verifies its copies again."""
    await site.suspect(body.ids)


@router.post("/replication/confirmations", status_code=204, responses=answers(*BODY_ERRORS, "unsupported_protocol"))
async def confirm(request: Request, site: ThisPrimary, body: BlobIds) -> None:
    """Those of the awaited blobs that the secondary has verified."""
    await waiting.confirm(site, request.user, body.ids)


@router.post("/replication/known", responses=answers(*BODY_ERRORS, "unsupported_protocol"))
async def which_are_known(site: ThisPrimary, body: BlobIds) -> BlobIds:
    """Those of the ids that the primary has a row for, live or not."""
    return BlobIds(ids=await site.catalog.which_of(body.ids))


def _offers_in(request: Request, site: ThisPrimary) -> AsyncIterator[bytes]:
    return body_of(request, site.settings.max_blob_size + 2 * BATCH_BYTES, "A batch of copies")


_OFFERS: dict[str, Any] = {
    "responses": answers(*BODY_ERRORS, *STORE_ERRORS, *FENCE_ERRORS, "unsupported_protocol"),
    "openapi_extra": file_body(frames.MEDIA_TYPE),
}


@router.post("/replication/repairs", **_OFFERS)
async def take_repairs(request: Request, site: ThisPrimary) -> BlobIds:
    """Good copies of damaged blobs. Answers with the ids of those that matched the recorded checksum."""
    return BlobIds(ids=await repair.take(site, _offers_in(request, site)))


@router.post("/replication/returns", **_OFFERS)
async def take_returns(request: Request, site: ThisPrimary) -> Returned:
    """Blobs that the primary has forgotten. They keep their ids, and never displace a live blob."""
    return await returns.take(site, _offers_in(request, site), request.user)


@router.post(
    "/replication/s3",
    response_class=Response,
    responses={200: {"content": {DEFAULT_CONTENT_TYPE: {}}}, **answers(*BODY_ERRORS, "unsupported_protocol")},
    openapi_extra=file_body(),
)
async def answer_forwarded(request: Request, site: ThisPrimary) -> Response:
    """An S3 request that a secondary has received: a line of JSON with its head, and its body. So is the answer."""
    service: PrimaryService = request.app.state.s3
    answer = service.answer_forwarded(body_of(request, largest_body(site.settings), "A request"))
    return await Stream.of(answer, {"Content-Type": DEFAULT_CONTENT_TYPE, "X-Accel-Buffering": "no"})


@router.post(
    "/replication/heartbeat",
    responses=answers(
        *BODY_ERRORS,
        "unsupported_protocol",
        "foreign_primary",
        "stale_primary",
        "rival_primary",
        "unknown_history",
        "invalid_cursor",
    ),
)
async def beat(request: Request, site: ThisPrimary, body: Heartbeat) -> HeartbeatReply:
    """Takes the secondary's status, and gives it the end of the feed, the roster and the damaged blobs."""
    return await heartbeat.answer(site, request.user, body)
