"""Keeping the store and the database in step, and noticing when one of them has gone back in time.

A checkpoint is a number that is raised in the database, then written to the store's marker, and then confirmed in the
database. A marker above the raised number means a restored database, and one below the confirmed number an old store.
"""

import math
import time
from datetime import timedelta

import structlog
from sqlalchemy import func, select, update

from shared.db import locks
from shared.db.engine import AnyRow, Connection
from shared.site import Redo, Site
from shared.store.base import Marker
from shared.upkeep import redo
from shared.wire.errors import GeoblobError
from shared.wire.recovery import RedoRequest

HOLD_AFTER_RESTORE = timedelta(days=7)
"""For how long a restored database is not trusted to remove what it held."""
_METERED_PAUSE = 60

log = structlog.get_logger()


async def checkpoint(site: Site, *, advance: bool = True, accept_empty: bool = False) -> None:
    """Raises unless the store is this site's. Without `advance`, nothing is written while the two agree."""
    identity = site.schema.identity
    async with site.db.transaction() as guard:
        await locks.take(guard, locks.Lock.MARKER)
        known = (await guard.execute(select(identity))).one()
        marker = await site.db.during(guard, site.store.read_marker())
        if marker or (known.confirmed_checkpoint and not accept_empty):
            await site.store.check()
        if marker and marker.epoch > known.epoch:
            await site.recall_epoch(marker.epoch)
        found = marker.checkpoint if marker else 0
        in_step = known.confirmed_checkpoint <= found <= known.checkpoint
        if marker and in_step and not advance:
            return

        if not in_step:  # a store that cannot be written to must not queue the same request at every try
            await _write(site, guard, known, found, marker)
        raised = max(found, known.checkpoint) + 1
        async with site.db.transaction() as connection:
            await connection.execute(update(identity).values(checkpoint=raised))
            if not in_step:
                await redo.record(connection, site, Redo.DISTRUST, RedoRequest())
            if found > known.checkpoint:
                await connection.execute(update(identity).values(restored_at=func.now()))
        await _write(site, guard, known, raised, marker)
        await guard.execute(update(identity).values(confirmed_checkpoint=raised))
    if not in_step:
        log.warning(_what_happened(known, found), next="every blob is verified again")
        site.unknown_files.look_again()
        site.catalog.forget_types()
        await redo.carry_on(site)


async def _write(site: Site, guard: Connection, known: AnyRow, checkpoint: int, old: Marker | None) -> None:
    """The epoch never falls, so a database that is restored a second time is fenced like the first."""
    marker = Marker(site_id=known.site_id, epoch=max(known.epoch, old.epoch if old else 0), checkpoint=checkpoint)
    await site.db.during(guard, site.store.write_marker(marker, update=bool(old)))


def _what_happened(known: AnyRow, found: int) -> str:
    return "the database was restored" if found > known.checkpoint else "the store is new, or older than the database"


async def open_store(site: Site) -> None:
    """A site that has run before starts even without its store, so that its status can say what is wrong."""
    try:
        await checkpoint(site)
    except GeoblobError:
        [(has_run,)] = await site.db.fetch(select(site.schema.identity.c.confirmed_checkpoint))
        if not has_run:
            raise


class Checkpoints:
    """Advances only after activity, so that an idle site writes nothing."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._activity = site.progress.listen()
        self._looked_at = time.monotonic()

    async def step(self) -> None:
        site = self._site
        active, self._activity = self._activity.is_set(), site.progress.listen()
        if not active and site.store.metered and time.monotonic() - self._looked_at < _METERED_PAUSE:
            await site.store.check()
            return
        self._looked_at = -math.inf  # so that a failure is tried again
        await checkpoint(site, advance=active)
        self._looked_at = time.monotonic()
