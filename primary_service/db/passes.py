"""Forgetting old passes of the sequencer.

A cursor whose pass is gone is refused like one from another history. That costs its site a relisting, and never hides
a restore.
"""

from collections.abc import Iterable

from sqlalchemy import ScalarSelect, Select, any_, delete, func, select

from shared.db.engine import Database
from shared.db.tables import feed_passes
from shared.wire.replication import BATCH_COUNT

KEEP_NEWEST = 10_000
KEEP_FOR_EACH_SITE = 1000
"""From the position that it last reported on, since its cursor may be a few pages further."""

_position = feed_passes.c.position


async def prune(db: Database, site_positions: Iterable[int]) -> bool:
    """Delete one batch of the passes that no site should need. True if there may be more."""
    oldest_kept = _nth(select(_position).order_by(_position.desc()), KEEP_NEWEST)
    unneeded = select(_position).where(_position < oldest_kept)
    for start in set(site_positions):
        last_needed = _nth(select(_position).where(_position >= start).order_by(_position), KEEP_FOR_EACH_SITE)
        unneeded = unneeded.where((_position < start) | (_position > last_needed))
    batch = func.array(unneeded.order_by(_position).limit(BATCH_COUNT).correlate(None).scalar_subquery())
    return await db.execute(delete(feed_passes).where(_position == any_(batch))) == BATCH_COUNT


def _nth(positions: Select[int], n: int) -> ScalarSelect[int]:
    return positions.offset(n - 1).limit(1).correlate(None).scalar_subquery()
