"""Following the feed into the registry."""

from uuid import UUID

from secondary_service.db import identity, registry, stranded
from secondary_service.replication.scout import FAR_BEHIND
from secondary_service.site import Secondary
from shared.db.engine import AnyRow
from shared.wire.admin import Controls
from shared.wire.replication import FeedPage


class Follower:
    def __init__(self, site: Secondary) -> None:
        self._site = site
        self._last_poll_worked = False

    async def take_page(self) -> bool:
        site = self._site
        # After a failure, ask for an answer at once: it is what ends the problem in the status.
        wait, self._last_poll_worked = self._last_poll_worked, False
        known = await identity.read(site.db)
        site.obey(Controls(**known.controls))  # another process may have stored them
        async with site.contacting_primary(known.cursor):
            page = await site.upstream.changes(known.cursor, wait=wait and not known.relisting)
            applied = await registry.apply_page(site.db, page, known)
            site.obey(page.controls if applied else Controls(**(await identity.read(site.db)).controls))
            site.awaited = set(page.awaited)
            if applied and known.relisting and page.position >= page.head:
                await self._conclude_relisting(known.listing)
            self._last_poll_worked = True
            self._wake_whoever_has_work(page, known, after_a_failure=not wait)
        return True

    def _wake_whoever_has_work(self, page: FeedPage, known: AnyRow, *, after_a_failure: bool) -> None:
        site = self._site
        if page.head - page.position > FAR_BEHIND:
            site.to_scout.ring()
        if page.awaited:
            site.progress.ring()
        if known.relisting or after_a_failure or _may_leave_copies_to_verify(page, known):
            site.wake_workers()
        elif page.next_cursor != known.cursor:  # new blobs leave the verifier nothing to do
            site.to_sync.ring()
            site.progress.ring()

    async def _conclude_relisting(self, listing: int) -> None:
        """A blob that is being changed is out of the feed for a moment, so absence alone strands nothing."""
        site, after = self._site, UUID(int=0)
        while ids := await stranded.unlisted(site.db, listing, after):
            known = set(await site.upstream.known(ids))
            await stranded.strand_forgotten(site.db, [id for id in ids if id not in known], listing)
            after = ids[-1]
        await stranded.expect_no_successors(site.db, listing)
        await identity.end_relisting(site.db, listing)


def _may_leave_copies_to_verify(page: FeedPage, known: AnyRow) -> bool:
    """A position without an item may be that of a switch."""
    return page.position - known.position > len(page.items) or any(change.revision > 1 for change in page.items)
