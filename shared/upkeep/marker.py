"""Keeping the store and the database in step, and noticing when one of them has gone back in time.

A checkpoint is a number that is raised in the database, then written to the store's marker, and then confirmed in the
database. A marker above the raised number means a restored database, and one below the confirmed number an old store.

A bucket charges for each write, and may keep each as a version. So there the marker says when it was written, and
is written again only after a pause, if a purge needs it, or if blobs have been saved from one.
"""

import math
import time
from datetime import datetime, timedelta

import structlog
from sqlalchemy import func, select, update

from shared.db import locks, requests
from shared.db.blob_rows import EXPECTED
from shared.db.engine import AnyRow, Connection
from shared.db.requests import Redo
from shared.db.tables import identity, states, types
from shared.site import Site
from shared.store.contract import Marker
from shared.upkeep import redo
from shared.wire.blobs import VerificationState
from shared.wire.errors import GeoblobError
from shared.wire.recovery import RedoRequest
from shared.wire.replication import BATCH_COUNT
from shared.work.verification import verification

HOLD_AFTER_RESTORE = timedelta(days=7)
"""For how long a restored database is not trusted to remove what it held."""
_METERED_PAUSE = 60
_SHORTEST_PURGE_PAUSE = 2.0
_LONGEST_TRANSACTION = timedelta(minutes=5)  # a row bears the time at which its transaction began

log = structlog.get_logger()


async def checkpoint(site: Site, *, advance: bool = True, accept_empty: bool = False) -> Marker:
    """Compare the store's marker with the database, write the next one, and return it. Raises if it is another site's.

    Without `advance`, nothing is written while the two agree.
    """
    async with site.db.transaction() as guard:
        await locks.take(guard, locks.Lock.MARKER)
        known = (await guard.execute(select(identity, func.now().label("now")))).one()
        marker = await site.db.during(guard, site.store.read_marker())
        if marker or (known.confirmed_checkpoint and not accept_empty):
            await site.store.check()
        if marker and marker.epoch > known.epoch:
            await site.recall_epoch(marker.epoch)
        found = marker.checkpoint if marker else 0
        in_step = known.confirmed_checkpoint <= found <= known.checkpoint
        if marker and in_step and not advance:
            return marker

        if not in_step:
            # A process that froze has lost its lock, and what it knows is older than the marker. This raises then.
            await guard.execute(select(func.now()))
            # A store that cannot be written to must not queue the same request at every try.
            await _write(site, guard, known, found, marker)
        raised = max(found, known.checkpoint) + 1
        async with site.db.transaction() as connection:
            # Others may have gone on during a freeze. A lower number would make their marker look like a restore.
            await connection.execute(update(identity).values(checkpoint=func.greatest(identity.c.checkpoint, raised)))
            if not in_step:
                await requests.record(connection, Redo.DISTRUST, RedoRequest())
            if found > known.checkpoint:
                await connection.execute(update(identity).values(restored_at=func.now()))
        written = await _write(site, guard, known, raised, marker)
        await guard.execute(update(identity).values(confirmed_checkpoint=raised))
    if not in_step:
        log.warning(_what_happened(known, found), next="every blob is verified again")
        site.store_changed.wake()
        await redo.carry_on(site)
        site.to_redo.wake()
    return written


async def _write(site: Site, guard: Connection, known: AnyRow, checkpoint: int, old: Marker | None) -> Marker:
    """Write the marker. Its epoch never falls, so a database that is restored again is fenced again."""
    epoch = max(known.epoch, old.epoch if old else 0)
    marker = Marker(site_id=known.site_id, epoch=epoch, checkpoint=checkpoint, written_at=known.now)
    await site.db.during(guard, site.store.write_marker(marker, update=bool(old)))
    return marker


def _what_happened(known: AnyRow, found: int) -> str:
    return "the database was restored" if found > known.checkpoint else "the store is new, or older than the database"


async def open_store(site: Site) -> None:
    """Take the first checkpoint. A site that has run before starts even if that fails, so its status can say why."""
    try:
        if site.store.marker_pause:
            await _recheck_since(site, await checkpoint(site, advance=False))
        await checkpoint(site)
    except GeoblobError:
        [(has_run,)] = await site.db.fetch(select(identity.c.confirmed_checkpoint))
        if not has_run:
            raise


async def _recheck_since(site: Site, marker: Marker) -> None:
    """Read the blobs that are newer than the marker again: a store from before them would have the same marker.

    There are none after a clean stop.
    """
    if not marker.written_at:
        return
    row = states.c
    now = await _database_time(site)
    succeeded = verification.can("recheck", VerificationState.SUCCEEDED)
    newer = select(row.id).where(EXPECTED, succeeded, row.verified_at.between(marker.written_at, now))
    for (type,) in await site.db.fetch(select(types.c.name)):
        of_type = newer.where(row.type == type).order_by(row.verified_at).limit(BATCH_COUNT)
        while ids := [id for (id,) in await site.db.fetch(of_type)]:
            async with site.db.transaction() as connection:
                await verification.fire_on(connection, "recheck", ids, succeeded)


async def _database_time(site: Site) -> datetime:
    now: datetime = (await site.db.fetch(select(func.now())))[0][0]
    return now


class Checkpoints:
    """Decides when the marker is written: after activity and before purges, so never by an idle site."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._activity = site.progress.listen()
        self._rescue = site.rescued.listen()
        self._is_owed = False
        self._looked_at = time.monotonic()
        self._written_at: datetime | None = None
        self._purge_pause, self._purge_wrote_at = 0.0, -math.inf

    async def step(self) -> None:
        site = self._site
        active, self._activity = self._activity.is_set(), site.progress.listen()
        self._is_owed |= active
        if not active and site.store.metered and time.monotonic() - self._looked_at < _METERED_PAUSE:
            await site.store.check()
            return
        self._looked_at = -math.inf  # so that a failure is tried again
        rescue = site.rescued.listen()
        if site.store.marker_pause and not self._rescue.is_set():
            await self._checkpoint(advance=False)  # another process may have written it
            if self._is_owed and await self._pause_is_over():
                await self._checkpoint(advance=True)
        else:
            await self._checkpoint(advance=self._is_owed or self._rescue.is_set())
        self._rescue = rescue
        self._looked_at = time.monotonic()

    async def may_purge(self, trashed_until: datetime) -> bool:
        """Whether the marker is newer than these deletes. A database that has their blobs live is then found out.

        If purges keep needing a new marker, as they do with a short retention, the pause between them doubles.
        """
        longest_pause = self._site.store.marker_pause
        if longest_pause:
            await self._checkpoint(advance=False)  # finds out a restore
            if self._written_at and trashed_until + _LONGEST_TRANSACTION < self._written_at:
                return True
        waited = time.monotonic() - self._purge_wrote_at
        if waited < self._purge_pause:
            return False
        await self._checkpoint(advance=True)
        pause = 2 * self._purge_pause if waited < 2 * self._purge_pause else _SHORTEST_PURGE_PAUSE
        self._purge_pause, self._purge_wrote_at = min(pause, longest_pause), time.monotonic()
        return True

    async def _checkpoint(self, *, advance: bool) -> None:
        self._written_at = (await checkpoint(self._site, advance=advance)).written_at
        if advance:
            self._is_owed = False

    async def _pause_is_over(self) -> bool:
        if not self._written_at:
            return True
        age = await _database_time(self._site) - self._written_at
        return not 0 <= age.total_seconds() < self._site.store.marker_pause
