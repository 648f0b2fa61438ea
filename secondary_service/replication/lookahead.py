"""While the follower is far behind, reading the end of the feed too, so that a backlog holds up no new blob."""

from secondary_service.db import identity, registry
from secondary_service.site import Secondary
from shared.wire.replication import BATCH_COUNT, FeedPage

SHORT_PAGE = BATCH_COUNT // 4
FAR_BEHIND = SHORT_PAGE


class Lookahead:
    """Adds the newest blobs early. The follower still applies every change, in order.

    Its cursor is kept until the follower has passed it and the primary has then accepted it once more. So a restore
    that takes away something that only the lookahead has seen is noticed too.
    """

    def __init__(self, site: Secondary) -> None:
        self._site = site
        self._empty_page: FeedPage | None = None
        """The last page, if it had no new blob. Going on from it spares the primary a second search of that part."""

    async def step(self) -> None:
        site, empty, self._empty_page = self._site, self._empty_page, None
        known = await identity.read(site.db)
        far_behind = known.primary_position - known.position > FAR_BEHIND
        if not far_behind and not known.lookahead_cursor:
            return
        cursor, position = known.lookahead_cursor or known.cursor, known.lookahead_position or known.position
        if far_behind and empty:
            cursor, position = empty.next_cursor, empty.position
        async with site.contacting_primary(cursor):
            page = await site.upstream.latest_changes(cursor)
            site.require_fitting(page, cursor, position)
            if not far_behind and known.position >= known.lookahead_position:
                await identity.dismiss_lookahead(site.db, cursor)
                return
            if not page.items:
                self._empty_page = page
            elif far_behind and await registry.add_early(site.db, page, known):
                site.to_sync.wake()
        site.to_look_ahead.wake()
