"""Reading blobs by their ids: many small ones in one answer, or one whose key cannot stand in an address."""

import hashlib
from collections.abc import AsyncGenerator, Sequence
from uuid import UUID

from fastapi import Request, Response
from sqlalchemy import or_

from shared.db.blob_rows import IN_TRASH, KEPT
from shared.db.catalog import StoredBlob
from shared.db.columns import unindexed
from shared.db.tables import blobs
from shared.site import Site
from shared.streams import bounded
from shared.web import download
from shared.web.problems import BODY_ERRORS, STORE_ERRORS, answers
from shared.web.requests import Local, ThisSite, TypeName, api_router
from shared.web.scopes import needs
from shared.web.streaming import Stream
from shared.wire.access import Grant, Scope
from shared.wire.contents import ContentsRequest
from shared.wire.errors import GeoblobError
from shared.wire.frames import MEDIA_TYPE, Answer, encode_frames
from shared.wire.replication import SMALL_BLOB

router = api_router("Blobs")

_FRAMES = {"content": {MEDIA_TYPE: {"schema": {"type": "string", "format": "binary"}}}}


@router.get("/contents/{type}/{id}", response_class=Response, responses=download.CONTENT_ANSWERS)
@needs(Scope.READ, checks_names=True)
async def download_by_id(request: Request, site: ThisSite, type: TypeName, id: UUID, local: Local = False) -> Response:
    """The bytes of a live blob, a version or a blob in the trash."""
    for blob in await _within_reach(site, request.auth, type, [id]):
        return await download.serve(request, site, blob, local=local)
    raise GeoblobError("not_found", f"There is no blob {id} in {type}.")


@router.post(
    "/contents",
    response_class=Response,
    responses={200: _FRAMES, **answers(*BODY_ERRORS, "unknown_type", *STORE_ERRORS)},
)
@needs(Scope.READ, checks_names=True)
async def download_many(request: Request, site: ThisSite, body: ContentsRequest) -> Response:
    """A frame for each of these blobs that has at most 4 MiB and a good copy at this site. Ask for the others alone."""
    found = await _within_reach(site, request.auth, body.type, body.ids)
    here = [blob for blob in found if blob.is_sound and blob.size <= SMALL_BLOB]
    return await Stream.of(_frames(site, here), {"Content-Type": MEDIA_TYPE, **download.SANDBOX})


async def _within_reach(site: Site, grant: Grant, type: str, ids: Sequence[UUID]) -> list[StoredBlob]:
    """A blob beyond the token's reach is left out like an unknown one."""
    grant.require(type, grant.prefix)
    await site.catalog.check_type(type)
    found = await site.catalog.by_ids(StoredBlob, ids, unindexed(blobs.c.type == type, or_(KEPT, IN_TRASH)))
    return [blob for blob in found if grant.covers(type, blob.key)]


async def _frames(site: Site, wanted: Sequence[StoredBlob]) -> AsyncGenerator[bytes]:
    for group in bounded(wanted, lambda blob: blob.size, site.store.group_bytes):
        contents = await site.store.read_many([(blob.file_name, blob.size) for blob in group])
        good = {
            blob.id: content
            for blob, content in zip(group, contents, strict=True)
            if isinstance(content, bytes) and hashlib.sha256(content).hexdigest() == blob.sha256
        }
        if bad := [blob.id for blob in group if blob.id not in good]:
            await site.suspect(bad)
        yield encode_frames((id, Answer.CONTENT, content) for id, content in good.items())
