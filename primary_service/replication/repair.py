"""Replacing the primary's damaged copies with a secondary's good ones."""

from collections.abc import AsyncIterable
from uuid import UUID

import structlog
from sqlalchemy import select

from primary_service.blobs.batch import write_batch
from primary_service.replication.offers import receive
from primary_service.site import Primary
from shared.db.blob_rows import EXPECTED, HELD
from shared.db.columns import unindexed
from shared.db.tables import states
from shared.wire.blobs import SyncState
from shared.wire.blobs import VerificationState as State
from shared.work.copies import replace_copies
from shared.work.sync import sync
from shared.work.verification import NEEDS_REPLACING, verification

_MOST_PER_HEARTBEAT = 1000
_failed = select(states.c.id).where(verification.is_in(State.FAILED), sync.is_in(SyncState.SYNCED))
_failed = _failed.where(unindexed(EXPECTED, NEEDS_REPLACING))
_DAMAGED = _failed.order_by(states.c.verification_retry_at.nulls_first()).limit(_MOST_PER_HEARTBEAT)

log = structlog.get_logger()


async def damaged_blobs(site: Primary) -> list[UUID]:
    """The blobs that need a good copy, by their next retry: fresh damage comes first, and each has its turn."""
    return [id for (id,) in await site.db.fetch(_DAMAGED)]


async def take(site: Primary, body: AsyncIterable[bytes]) -> list[UUID]:
    async with write_batch(site) as batch:
        offered = {offer.id: draft for offer, draft in await receive(site, batch, body)}
        repaired, refused = await replace_copies(site.db, batch.drafts, offered, HELD)
    site.after_write()
    for id, error in refused.items():
        log.warning("a repaired file cannot be put in place", id=str(id), reason=str(error))
    if repaired:
        log.info("blobs repaired", count=len(repaired), first=str(min(repaired)))
    return list(repaired)
