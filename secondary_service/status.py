"""The secondary's status."""

import time
from collections import deque
from datetime import datetime

from sqlalchemy import func, select

from secondary_service.db.selection import IS_CHOOSING
from shared import VERSION
from shared.db import counts, failures, overridden
from shared.db.counts import Verdict
from shared.db.engine import AnyRow, Database
from shared.db.tables import identity, states, traffic
from shared.units import count_of
from shared.wire.admin import Controls
from shared.wire.blobs import SyncState
from shared.wire.certainty import no_answer_yet
from shared.wire.failures import Cause
from shared.wire.status import SILENCE_LIMIT, Role, SecondaryCounts, SecondaryStatus, SiteProblem
from shared.work.sync import sync

_RATE_WINDOW = 10
_OBTAINABLE = ~func.coalesce(states.c.last_sync_failure, "").startswith(Cause.LOST_ON_PRIMARY, autoescape=True)
_ARRIVED = (
    select(func.coalesce(func.sum(states.c.arrived_bytes), 0)).where(sync.is_in(SyncState.STARTED)).scalar_subquery()
)
_SUMMARY = select(
    identity,
    select(traffic.c.downloaded_bytes).scalar_subquery().label("downloaded_bytes"),
    func.now().label("now"),
    counts.unverified_since().label("unverified_since"),
    counts.unverified_since(_OBTAINABLE).label("lagging_since"),
    counts.open_requests().label("open_requests"),
    IS_CHOOSING.label("is_choosing"),
    _ARRIVED.label("arrived_bytes"),
)


class Speed:
    """The site's download rate over the last seconds, from the statuses that this process has read."""

    def __init__(self) -> None:
        self._readings: deque[tuple[float, int]] = deque()

    def given(self, status: SecondaryStatus) -> float:
        now, readings = time.monotonic(), self._readings
        if not readings or now - readings[-1][0] >= 1:
            readings.append((now, status.downloaded_bytes))
        while now - readings[0][0] > _RATE_WINDOW:
            readings.popleft()
        since, downloaded = readings[0]
        if status.paused or not status.pending_bytes:
            return 0
        return round(max(status.downloaded_bytes - downloaded, 0) / max(now - since, 1))


async def read_status(
    db: Database, problems: list[SiteProblem], unknown_files: int, *, reachable: bool
) -> SecondaryStatus:
    async with db.snapshot() as connection:
        site = (await connection.execute(_SUMMARY)).one()
        type_rows = await counts.types_with_oldest_check(connection)
        counted = await counts.totals(connection)
        kept_locks = await overridden.problems(connection, Role.SECONDARY)

    groups = [group for group in counted if not group.stranded]
    stranded = sum(group.blobs for group in counted if group.stranded)
    types = {row.name: SecondaryCounts(oldest_verified_at=row.oldest_verified_at) for row in type_rows}
    for group in groups:
        _add(types[group.type], group)
    controls = Controls(**site.controls)
    expected = [group for group in groups if group.wanted]

    in_contact = reachable and site.last_contact_at is not None and site.now - site.last_contact_at < SILENCE_LIMIT
    at_end = in_contact and not site.relisting and site.position >= site.primary_position
    all_verified = not site.is_choosing and all(group.verdict == Verdict.VERIFIED for group in expected)
    unsynced_bytes = sum(group.bytes for group in expected if group.state != SyncState.SYNCED)
    behind_since: list[datetime] = [site.lagging_since or site.now, site.now if at_end else site.caught_up_at]
    has_store = not lacks_its_store(problems)
    if not in_contact and not problems:
        problems = [no_answer_yet(site.primary_url)]
    return SecondaryStatus(
        name=site.name,
        version=VERSION,
        epoch=site.epoch,
        position=site.position,
        problems=[
            *problems,
            *failures.as_problems(expected, site.name if controls.paused else None),
            *_stranded_problems(stranded),
            *kept_locks,
        ],
        as_of=site.now,
        unverified_since=site.unverified_since,
        in_sync=at_end and has_store and all_verified,
        primary_url=site.primary_url,
        primary_position=site.primary_position if in_contact else None,
        last_contact_at=site.last_contact_at,
        lag_seconds=round(max((site.now - min(behind_since)).total_seconds(), 0), 3),
        pending_bytes=max(unsynced_bytes - int(site.arrived_bytes), 0),
        downloaded_bytes=site.downloaded_bytes,
        stranded_count=stranded,
        relisting=site.relisting,
        paused=controls.paused,
        bandwidth_limit=controls.bandwidth_limit,
        open_request_count=site.open_requests,
        database_restored_at=site.restored_at,
        unknown_file_count=unknown_files,
        types=types,
    )


def lacks_its_store(problems: list[SiteProblem]) -> bool:
    """Whether the store is missing or another site's. What was verified is then no longer known to be there."""
    return any(problem.code in ("store_missing", "store_foreign") for problem in problems)


def _add(type: SecondaryCounts, group: AnyRow) -> None:
    type.rechecking_count += group.blobs * group.rechecking * (group.state == SyncState.SYNCED)
    if not group.wanted:
        type.excluded_count += group.blobs
        return
    type.count += group.blobs
    type.bytes += group.bytes
    of_state = f"{group.state}_count"
    setattr(type, of_state, getattr(type, of_state) + group.blobs)
    if group.verdict == Verdict.VERIFIED:
        type.verified_count += group.blobs
    elif group.verdict == Verdict.FAILED:
        type.verification_failed_count += group.blobs


def _stranded_problems(count: int) -> list[SiteProblem]:
    message = (
        f"{count_of(count, 'blob')} held here but unknown to the primary, after a restore or a failover. "
        "At this site, run `geoblob stranded`, and then `geoblob stranded return` or `geoblob stranded discard`."
    )
    return [SiteProblem(code="stranded", message=message)] if count else []
