"""Telling the primary which of the blobs that its writers are waiting on have been verified here."""

from secondary_service.site import Secondary
from secondary_service.status import lacks_its_store
from shared.db.blob_rows import EXPECTED
from shared.db.tables import states
from shared.wire.replication import BATCH_COUNT


async def confirm(site: Secondary) -> bool:
    awaited = site.awaited  # a later page brings a new set, which may name a blob again for another writer
    if not awaited or not site.reachable or lacks_its_store(site.problems.current()):
        return False
    kept_and_verified = (EXPECTED, states.c.verified_at.is_not(None))
    verified = await site.catalog.which_of(list(awaited), *kept_and_verified)
    if ids := verified[:BATCH_COUNT]:
        await site.upstream.confirm(ids)
        awaited.difference_update(ids)
    return len(verified) > BATCH_COUNT
