"""Taking the bytes of a copied blob from its source at this site, in place of downloading them."""

import asyncio
from collections.abc import Sequence
from uuid import UUID

from secondary_service.db.sources import sources_of
from secondary_service.site import Secondary
from shared.store.drafts import Draft, Drafts, Target
from shared.wire.blobs import SyncState
from shared.wire.replication import SMALL_BLOB
from shared.work.queue import Job

_LOOK_EVERY = 0.1


async def share_with_sources(site: Secondary, drafts: Drafts, jobs: Sequence[Job]) -> dict[Job, Draft]:
    """A draft for each job whose source is here and reads right."""
    by_id = {job.id: job for job in jobs}
    while True:
        sources = await sources_of(site.db, [*by_id])
        if not any(_is_worth_awaiting(by_id[id], source.id, source.state) for id, source in sources.items()):
            break
        await asyncio.sleep(_LOOK_EVERY)
    held = {by_id[id]: source.file_name for id, source in sources.items() if source.has_copy}
    readings = await site.store.checksums([*held.values()], {*held.values()}) if held else []
    shared = {}
    for (job, name), reading in zip(held.items(), readings, strict=True):
        target = Target(job.file_name, job.size, job.checksum)
        if reading == job.checksum and (draft := await drafts.share(target, Draft(name, job.size, job.checksum))):
            shared[job] = draft
    return shared


def _is_worth_awaiting(job: Job, source: UUID, state: SyncState) -> bool:
    """Whether the source of a large blob is on its way here. It must be the older, or two could wait for each other."""
    return job.size > SMALL_BLOB and state == SyncState.STARTED and source < job.id
