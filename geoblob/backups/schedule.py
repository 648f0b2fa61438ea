"""Scheduled backups. Every process of a site runs this loop, in either role, and a lock lets one of them act.

The files at the place say when the next is due, so a restart loses nothing but the news of a promotion just before it.
"""

import tempfile
from contextlib import aclosing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from uuid import UUID

import structlog
from sqlalchemy import func, select

from geoblob.backups.archive import dump, record
from geoblob.backups.names import name_for, time_of, worth_keeping
from geoblob.backups.places import UNFINISHED, chunks_of, place_at
from shared.db import locks
from shared.db.engine import AnyRow, Database
from shared.db.tables import identity
from shared.settings import Settings
from shared.store.contract import FileError
from shared.tasks import Wakeup, wait_for
from shared.units import format_duration
from shared.wire.errors import GeoblobError
from shared.wire.status import Role

_FIRST_RETRY, _LONGEST_RETRY = 1.0, 15 * 60.0
_WHILE_ANOTHER_WORKS = 60.0
_PERIOD_AFTER_A_PROMOTION = 5.0  # not 0, since two backups of one second would have the same name
_LONGEST_SLEEP = 3600.0  # a sleep does not count the time for which the machine is suspended
_EXPECTED = (GeoblobError, FileError, OSError)

log = structlog.get_logger()


@dataclass
class _Promotions:
    """Notices this site's promotions. An earlier backup would bring it back as a secondary, or with an old epoch."""

    last_seen: tuple[str, int] | None = None
    unsaved_since: datetime | None = None

    def note(self, site: AnyRow) -> None:
        if site.role == Role.PRIMARY and self.last_seen not in (None, (site.role, site.epoch)):
            self.unsaved_since = site.now
        self.last_seen = site.role, site.epoch


async def keep_backed_up(settings: Settings, place: Path | str, reassigned: Wakeup) -> None:
    """Run for ever. A failure is logged and retried, and is no problem of the site, which works without backups."""
    retry, promotions = _FIRST_RETRY, _Promotions()
    while True:
        woken = reassigned.listen()
        try:
            async with aclosing(Database(settings)) as db:
                pause = await _Turn(settings, place, db, promotions).take()
            retry = _FIRST_RETRY
        except Exception as error:
            pause, retry = min(retry, settings.backup_every), min(2 * retry, _LONGEST_RETRY)
            trace = None if isinstance(error, _EXPECTED) else error
            again = f"another try in {format_duration(pause)}"
            log.error("backup failed", to=str(place), detail=str(error), next=again, exc_info=trace)
        await wait_for(woken, min(pause, _LONGEST_SLEEP))


class _Turn:
    """One look at the place, with the backup and the thinning that it calls for."""

    def __init__(self, settings: Settings, place: Path | str, db: Database, promotions: _Promotions) -> None:
        self._settings, self._db, self._promotions = settings, db, promotions
        self._address, self._place = str(place), place_at(place, settings)

    async def take(self) -> float:
        """Return the seconds until the next turn."""
        [site] = await self._db.fetch(select(identity, func.now().label("now")))
        self._promotions.note(site)
        if _is_a_new_secondary(site):
            return min(self._settings.backup_every, self._settings.idle_pause)
        async with self._db.transaction() as connection:
            if not await locks.try_take(connection, locks.Lock.BACKUP):
                return min(self._settings.backup_every, _WHILE_ANOTHER_WORKS)
            return await self._db.during(connection, self._back_up_if_due(site.site_id))

    async def _back_up_if_due(self, site_id: UUID) -> float:
        now, promoted_at = await self._now(), self._promotions.unsaved_since
        names = await self._place.sizes()
        await self._remove([name for name in names if _is_unfinished(name, site_id)])
        # One from the future was made by a wrong clock. It must neither put off the next nor displace a real one.
        backups = {name: time for name in names if (time := time_of(name, site_id)) and time <= now}
        newest = max(backups.values(), default=None)
        period = self._settings.backup_every
        if newest and promoted_at and newest <= promoted_at:
            period = min(period, _PERIOD_AFTER_A_PROMOTION)
        if not newest or (now - newest).total_seconds() >= period:
            newest, period = await self._back_up(), self._settings.backup_every
            self._promotions.unsaved_since = None
            kept = worth_keeping([newest, *backups.values()])
            await self._remove([name for name, time in backups.items() if time not in kept])
        await record(self._db, newest)  # also without a new one: a restored database has forgotten the later backups
        return period - (await self._now() - newest).total_seconds()

    async def _now(self) -> datetime:
        """By the database's clock, which all of the site's processes share."""
        now: datetime = (await self._db.fetch(select(func.now())))[0][0]
        return now

    async def _back_up(self) -> datetime:
        """Dump into a file without a name first, so that a slow place holds no snapshot open."""
        with tempfile.TemporaryFile(dir=self._settings.dir) as draft:
            backup = await dump(self._db, draft)
            name, size = name_for(backup.name, backup.site_id, backup.created_at), draft.tell()
            await self._place.put(name, chunks_of(draft), size)
        log.info("backed up", file=f"{self._address}/{name}", bytes=size, blobs=backup.blob_count)
        return backup.created_at

    async def _remove(self, names: list[str]) -> None:
        """Stop at a failure, which fails no backup: the place may well be meant to allow no deletes."""
        try:
            for name in names:
                await self._place.remove(name)
        except _EXPECTED as error:
            log.warning("old backups cannot be removed", at=self._address, detail=str(error))


def _is_a_new_secondary(site: AnyRow) -> bool:
    """Whether it has yet to learn its name, or to read the feed to its end for the first time."""
    return site.role == Role.SECONDARY and not (site.primary_name and site.caught_up_at > site.created_at)


def _is_unfinished(name: str, site_id: UUID) -> bool:
    return name.endswith(UNFINISHED) and time_of(name.removesuffix(UNFINISHED), site_id) is not None
