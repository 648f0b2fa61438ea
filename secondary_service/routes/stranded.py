"""Listing, returning and discarding stranded blobs."""

from fastapi import Request

from secondary_service.db import stranded
from secondary_service.replication import returns
from secondary_service.routes import ThisSecondary
from shared.db.blob_rows import LOCKED, STRANDED
from shared.web.listings import LISTING_ANSWERS
from shared.web.problems import BODY_ERRORS, STORE_ERRORS, answers
from shared.web.recovery import SELECTION_ANSWERS
from shared.web.requests import Paging, api_router
from shared.web.scopes import needs
from shared.wire.access import Scope
from shared.wire.blobs import Affected, Blob, Page
from shared.wire.events import Kind
from shared.wire.recovery import Discarded, Returned, Selection, StrandedBlob

router = api_router("Stranded")


@router.get("/stranded", responses=LISTING_ANSWERS)
@needs(Scope.READ)
async def list_stranded(site: ThisSecondary, paging: Paging, type: str | None = None) -> Page[StrandedBlob]:
    """Copies that the primary does not know, after a restore or a failover, by type and key."""
    only = (STRANDED, await site.catalog.selected(Selection(type=type, prefix=paging.prefix)))
    return await site.catalog.listing(StrandedBlob, stranded.order_for(type), paging.cursor, paging.limit, *only)


@router.post("/stranded/return", responses=answers(*BODY_ERRORS, *STORE_ERRORS, "unknown_type", "primary_unreachable"))
async def return_stranded(request: Request, site: ThisSecondary, body: Selection) -> Returned:
    """Upload them to the primary under their ids. One whose key is taken becomes a version, or goes to the trash.

    Blobs whose locks the primary has overridden are returned too, with those locks.
    """
    result = await returns.return_stranded(site, body)
    await site.record(
        Kind.STRANDED_RETURNED, request.user, **body.model_dump(exclude_none=True), count=result.taken_count
    )
    return result


@router.post("/stranded/discard", response_model=None, responses={200: {"model": Affected}, **SELECTION_ANSWERS})
async def discard_stranded(request: Request, site: ThisSecondary, body: Selection) -> Discarded:
    """Move them to this site's trash. Locked ones stay, and are counted in `locked_count`."""
    result, only = Discarded(count=0), (STRANDED, await site.catalog.selected(body))
    async for page in site.catalog.walk(Blob, stranded.order_for(body.type), *only):
        ids = [blob.id for blob in page]
        result.count += await stranded.discard(site.db, ids, request.user)
        result.locked_count += len(await site.catalog.which_of(ids, LOCKED))
    await site.record(Kind.STRANDED_DISCARDED, request.user, **body.model_dump(exclude_none=True), count=result.count)
    return result
