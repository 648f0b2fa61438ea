"""Following the feed into the registry."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from secondary_service.db import identity, registry
from secondary_service.replication import relisting
from secondary_service.replication.lookahead import FAR_BEHIND, SHORT_PAGE
from secondary_service.site import Secondary
from shared.db.engine import AnyRow
from shared.tasks import cancel_all
from shared.wire.admin import Controls
from shared.wire.errors import GeoblobError
from shared.wire.replication import BATCH_COUNT, FeedPage


class Follower:
    def __init__(self, site: Secondary) -> None:
        self._site = site
        self._last_poll_worked = False
        self._conclusions: dict[int, AsyncIterator[None]] = {}
        self._orders: object = None
        self._limit = BATCH_COUNT
        self._early: FeedPage | None = None

    async def take_page(self) -> bool:
        site = self._site
        # After a failure, ask for an answer at once: it is what ends the problem in the status.
        wait, self._last_poll_worked = self._last_poll_worked, False
        early, self._early = self._early, None
        known = await identity.read(site.db)
        if identity.lacks_attributes(known):
            await identity.start_relisting(site.db, known.cursor)
            return True
        site.obey(Controls(**known.controls))  # another process may have stored them
        async with site.contacting_primary(known.cursor):
            if early and early.cursor == known.cursor:
                page = early
            else:
                page = await site.upstream.changes(known.cursor, wait=wait and not known.relisting, limit=self._limit)
            # Changing a row takes several times as long as adding one, and a new blob waits for the page in progress.
            self._limit = SHORT_PAGE if any(change.revision > 1 for change in page.items) else BATCH_COUNT
            site.require_fitting(page, known.cursor, known.position)
            following = asyncio.create_task(self._page_after(page))
            try:
                await self._apply(page, known, after_a_failure=not wait)
                self._early = await following
            finally:
                await cancel_all([following])
        return True

    async def _page_after(self, page: FeedPage) -> FeedPage | None:
        """Within a backlog, the next page travels while this one is stored. After an error it is asked for again."""
        with suppress(GeoblobError):
            if page.position < page.head and self._site.reachable:
                return await self._site.upstream.changes(page.next_cursor, wait=False, limit=self._limit)
        return None

    async def _apply(self, page: FeedPage, known: AnyRow, *, after_a_failure: bool) -> None:
        site = self._site
        applied = await registry.apply_page(site.db, page, known)
        stored = None if applied else await identity.read(site.db)
        site.obey(Controls(**stored.controls) if stored else page.controls)
        if not stored or stored.position >= page.position:
            site.awaited = set(page.awaited)
        if applied and known.relisting and page.position >= page.head:
            await self._conclude_relisting(known.listing)
        self._last_poll_worked = True
        self._wake_whoever_has_work(page, known, after_a_failure=after_a_failure)

    def _wake_whoever_has_work(self, page: FeedPage, known: AnyRow, *, after_a_failure: bool) -> None:
        site = self._site
        site.is_far_behind = page.head - page.position > FAR_BEHIND
        if site.is_far_behind:
            site.to_look_ahead.wake()
        if (orders := (page.types, page.controls, page.prune, page.position >= page.head)) != self._orders:
            self._orders = orders
            site.to_redo.wake()
        if page.awaited:
            site.progress.wake()
        if known.relisting or after_a_failure or _may_leave_copies_to_verify(page, known):
            site.wake_workers()
        elif page.next_cursor != known.cursor:  # new blobs leave the verifier nothing to do
            site.to_sync.wake()
            site.progress.wake()

    async def _conclude_relisting(self, listing: int) -> None:
        """One more step of it. After an error it starts over."""
        steps = self._conclusions.pop(listing, None) or relisting.conclude(self._site, listing)
        with suppress(StopAsyncIteration):
            await anext(steps)
            self._conclusions = {listing: steps}


def _may_leave_copies_to_verify(page: FeedPage, known: AnyRow) -> bool:
    """Whether the page changes known blobs, or has a position without an item, as a switch does."""
    return page.position - known.position > len(page.items) or any(change.revision > 1 for change in page.items)
