"""The end of a relisting: finding the blobs that the feed no longer names."""

from collections.abc import AsyncIterator
from uuid import UUID

from secondary_service.db import identity, stranded
from secondary_service.site import Secondary


async def conclude(site: Secondary, listing: int) -> AsyncIterator[None]:
    """Go through the registry, pausing after each batch so that the caller can keep up with the feed.

    A blob that is being changed is out of the feed for a moment, so the primary is asked about each that is absent.
    """
    has_orphans, after = False, UUID(int=0)
    while rows := await stranded.look_over(site.db, listing, after):
        if unlisted := [row.id for row in rows if row.unlisted]:
            known = set(await site.upstream.known(unlisted))
            await stranded.strand_forgotten(site.db, [id for id in unlisted if id not in known], listing)
        has_orphans, after = has_orphans or any(row.orphaned for row in rows), rows[-1].id
        yield

    after = UUID(int=0)  # only now is it known which keys are free
    while has_orphans and (rows := await stranded.look_over(site.db, listing, after)):
        await stranded.expect_no_successors(site.db, [row.id for row in rows if row.orphaned], listing)
        after = rows[-1].id
        yield
    await identity.end_relisting(site.db, listing)
