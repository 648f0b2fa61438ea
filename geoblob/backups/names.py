"""The names of scheduled backups, and which of them to keep."""

import hashlib
import re
from collections.abc import Collection
from datetime import UTC, datetime
from uuid import UUID

_TIME = "%Y%m%dT%H%M%SZ"
_NAME = re.compile(r"(?a)([\w.-]+-(\d{8}T\d{6}Z))-([0-9a-f]{12})\.zip")
_KEEP = {_TIME: 7, "%Y-%m-%d": 7, "%G-%V": 5, "%Y-%m": 12}
"""For each way to name a period (a second, day, week or month), how many of the latest keep their newest backup."""


def name_for(site_name: str, site_id: UUID, time: datetime) -> str:
    start = f"{site_name}-{time.astimezone(UTC):{_TIME}}"
    return f"{start}-{_tag(start, site_id)}.zip"


def time_of(name: str, site_id: UUID) -> datetime | None:
    """When this site's schedule made the backup of this name. None for any other file."""
    if (found := _NAME.fullmatch(name)) and found[3] == _tag(found[1], site_id):
        return datetime.fromisoformat(found[2])
    return None


def worth_keeping(times: Collection[datetime]) -> set[datetime]:
    """The backups that thinning leaves. Only periods that have one count, so a long outage uses none of them up."""
    kept: set[datetime] = set()
    for period, count in _KEEP.items():
        newest = {f"{time:{period}}": time for time in sorted(times)}
        kept.update(list(newest.values())[-count:])
    return kept


def _tag(start: str, site_id: UUID) -> str:
    """Ties a name to the site, so that another site's backup and a renamed one are never taken for the schedule's."""
    return hashlib.sha256(f"{site_id} {start}".encode()).hexdigest()[:12]
