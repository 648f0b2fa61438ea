"""While the follower is far behind, reading the end of the feed too, so that a backlog holds up no new blob."""

from secondary_service.db import identity, registry
from secondary_service.site import Secondary
from shared.wire.replication import BATCH_COUNT

SHORT_PAGE = BATCH_COUNT // 4
FAR_BEHIND = SHORT_PAGE


async def look_ahead(site: Secondary) -> None:
    """It only adds new blobs early: the follower still applies every change, in order.

    Its cursor is kept until the follower has passed it and the primary has then accepted it once more. So a restore
    that takes away something that only the scout has seen is noticed too.
    """
    known = await identity.read(site.db)
    far_behind = known.primary_position - known.position > FAR_BEHIND
    if not far_behind and not known.scout_cursor:
        return
    cursor = known.scout_cursor or known.cursor
    async with site.contacting_primary(cursor):
        page = await site.upstream.latest_changes(cursor)
        site.require_fitting(page, cursor, known.scout_position or known.position)
        if not far_behind and known.position >= known.scout_position:
            await identity.dismiss_scout(site.db, cursor)
            return
        if far_behind and page.items and await registry.add_early(site.db, page, known):
            site.to_sync.ring()
    site.to_scout.ring()
