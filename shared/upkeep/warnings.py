"""Looking out for what will stop a site if nobody acts: its backups, its certificate and its disks."""

import shutil
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from sqlalchemy import func, select

from shared import tls
from shared.db.tables import identity
from shared.settings import Settings
from shared.site import Site
from shared.tasks import Threads
from shared.units import format_duration, format_size
from shared.wire.status import SiteWarning

_CERTIFICATE_NOTICE = timedelta(days=14)
_FULL_FROM = 0.9
_TIME_FOR_A_BACKUP = 10
_LAST_BACKUP = select(
    identity.c.backed_up_at, func.now() - func.coalesce(identity.c.backed_up_at, identity.c.created_at)
)
_DISK_READS = Threads("disk usage", 1)
"""A lost mount may never answer."""


async def look_out(site: Site) -> None:
    warnings = [await _of_backups(site), _of_certificate(), *await _DISK_READS.start(_of_disks, site.settings)]
    before, site.warnings = site.warnings, [*filter(None, warnings)]
    if [each.code for each in before] != [each.code for each in site.warnings]:
        site.progress.wake()


async def _of_backups(site: Site) -> SiteWarning | None:
    """Warn of an overdue backup. Setting `backup_every` alone asks for that too, for backups made by other means."""
    settings = site.settings
    if not (settings.backup_to or "backup_every" in settings.model_fields_set):
        return None
    [(last, age)] = await site.db.fetch(_LAST_BACKUP)
    if age.total_seconds() < 2 * settings.backup_every + _TIME_FOR_A_BACKUP:
        return None
    state = f"was last backed up {format_duration(age.total_seconds())} ago" if last else "has never been backed up"
    advice = "The site's log says why." if settings.backup_to else "Run `geoblob backup create`."
    message = f"Its database {state}, though it should be every {format_duration(settings.backup_every)}. {advice}"
    return SiteWarning(code="backup_stale", message=message)


def _of_certificate() -> SiteWarning | None:
    if not (until := tls.served_until()) or (left := until - datetime.now(UTC)) > _CERTIFICATE_NOTICE:
        return None
    state = f"expires in {format_duration(left.total_seconds())}" if left > timedelta(0) else "has expired"
    message = f"Its TLS certificate {state}. Replace the files of --tls-cert and --tls-key; it needs no restart."
    return SiteWarning(code="certificate_expiring", message=message)


def _of_disks(settings: Settings) -> list[SiteWarning]:
    """A warning for each disk that is nearly full. A store that cannot be reached is left to the other loops."""
    found: dict[int, SiteWarning] = {}
    for about, place in (("database", settings.dir / "postgres"), ("store", settings.store_place)):
        with suppress(OSError):
            if isinstance(place, Path):
                _, used, free = shutil.disk_usage(place)  # `free` leaves out what is reserved for root
                if used and (share := used / (used + free)) >= _FULL_FROM:
                    message = f"The disk of its {about} is {share:.0%} full, with {format_size(free)} left. Add space."
                    found[place.stat().st_dev] = SiteWarning(code="disk_filling", about=about, message=message)
    return [*found.values()]
