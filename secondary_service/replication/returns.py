"""Returning stranded blobs to the primary, and those whose locks it has overridden."""

import time
from functools import partial

from secondary_service.db.stranded import order_for
from secondary_service.replication.offers import Copy, body_with, good_ones, in_batches
from secondary_service.site import Secondary
from shared.db.blob_rows import HELD, OVERRIDDEN, STRANDED, UNDECIDED
from shared.tasks import wait_for
from shared.wire.blobs import MOST_NAMED
from shared.wire.recovery import Returned, Selection

_FEED_TIMEOUT = 10


async def return_stranded(site: Secondary, selection: Selection) -> Returned:
    """Upload them, which is safe to repeat. A blob stops being stranded when the feed names it again."""
    only = await site.catalog.selected(selection)
    await site.beat()  # raises unless this is the site's own primary
    total = Returned()
    walk = partial(site.catalog.walk, Copy, order_for(selection.type), only)
    for pages in (walk(STRANDED), walk(OVERRIDDEN, HELD, ~UNDECIDED, sparse=True)):
        async for page in pages:
            for batch in in_batches(page):
                await _give_back(site, batch, total)
    await _await_feed(site)
    return total


async def _give_back(site: Secondary, batch: list[Copy], total: Returned) -> None:
    good = await good_ones(site, batch)
    protections = {type.name: type.protection for type in await site.catalog.types()}
    taken = await site.upstream.give_back(body_with(site, good, protections)) if good else Returned()
    total.live_count += taken.live_count
    total.version_count += taken.version_count
    total.trashed_count += taken.trashed_count
    total.trashed = [*total.trashed, *taken.trashed][:MOST_NAMED]
    total.displaced = [*total.displaced, *taken.displaced][:MOST_NAMED]
    named = {blob.id for blob in (*total.trashed, *total.displaced)}
    total.same_bytes = [id for id in (*total.same_bytes, *taken.same_bytes) if id in named]
    total.added_types = [*total.added_types, *taken.added_types]
    total.failed_count += len(batch) - taken.taken_count


async def _await_feed(site: Secondary) -> None:
    """Wait for the feed to name them, so that the caller's next look at the status already shows the result."""
    deadline = time.monotonic() + _FEED_TIMEOUT
    target = (await site.status(refresh=True)).primary_position or 0
    while time.monotonic() < deadline:
        moved = site.progress.listen()
        if (await site.status()).position >= target:
            return
        await wait_for(moved, site.settings.idle_pause)
