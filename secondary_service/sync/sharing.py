"""Taking a blob's bytes from a twin at this site, in place of downloading them."""

import asyncio
from collections.abc import Sequence

from sqlalchemy import bindparam, select

from secondary_service.site import Secondary
from shared.db.columns import unindexed
from shared.db.tables import blobs, states
from shared.db.twins import twins_of
from shared.store.drafts import Draft, Drafts, Target
from shared.twins import drafts_from_twins
from shared.wire.blobs import SyncState
from shared.wire.replication import SMALL_BLOB
from shared.work.queue import Job
from shared.work.sync import sync

_LOOK_EVERY = 0.1
_row = states.c
_IS_A_COPY = blobs.c.attributes.has_key("copy_of")
# Only an older one is awaited, or two could wait for each other.
_is_older_twin = unindexed(_row.checksum == bindparam("sha256"), _row.id < bindparam("of_id"))
_ARRIVING = (
    select(_row.id).where(sync.is_in(SyncState.STARTED), _is_older_twin).order_by(_row.lease_expires_at).limit(1)
)


async def share_with_twins(site: Secondary, drafts: Drafts, jobs: Sequence[Job]) -> dict[Job, Draft]:
    """A draft for each job whose bytes are here, and read right. A copy that is to be replaced is always downloaded."""
    jobs = [job for job in jobs if job.size and not job.has_copy]
    for job in (job for job in jobs if job.size > SMALL_BLOB):
        while await site.db.fetch(_ARRIVING, sha256=job.checksum, of_id=job.id):
            await asyncio.sleep(_LOOK_EVERY)
    twins = await twins_of(site.db, {job.checksum for job in jobs})
    found = (job for job in jobs if job.checksum in twins)
    wanted = {job: (Target(job.file_name, job.size, job.checksum), twins[job.checksum]) for job in found}
    copies = {*await site.catalog.which_of([job.id for job in wanted], _IS_A_COPY)} if wanted else ()
    return await drafts_from_twins(site, drafts, wanted, {job for job in wanted if job.id in copies})
