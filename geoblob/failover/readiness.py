"""Whether a secondary can take over, and what it would lack."""

import asyncio
from datetime import datetime

from sqlalchemy import func, select

from secondary_service.db import identity
from secondary_service.site import Secondary
from shared.db.blob_rows import select_view
from shared.db.engine import as_dicts
from shared.db.tables import blobs, sites, states
from shared.units import count_of, format_duration
from shared.wire.blobs import Blob
from shared.wire.errors import GeoblobError
from shared.wire.failover import PromoteRequest, Promotion
from shared.wire.failures import Cause
from shared.wire.status import SecondaryStatus, SiteProblem

_MOST_LISTED = 1000
_PRIMARY_ANSWERS_WITHIN = 5
_LONGEST_WAIT_FOR_THE_CLOCK = 5
_counted = select_view(Blob).add_columns(func.count().over().label("total"))
_MISSING = _counted.where(
    states.c.deleted_at.is_(None), ~states.c.has_copy | states.c.verification_failure.is_not(None)
)
_MISSING = _MISSING.order_by(states.c.type, blobs.c.key).limit(_MOST_LISTED)


async def assess(site: Secondary, request: PromoteRequest) -> Promotion:
    force = request.force
    obstacles = [] if force else await _trouble_with_the_primary(site)
    try:
        await site.store.check()
    except GeoblobError as error:
        obstacles.append(SiteProblem(code=error.code, message=error.detail))
    status, known = await site.status(), await identity.read(site.db)
    if not known.cluster_id:
        obstacles.append(SiteProblem(code="empty", message="This site has never been in contact with a primary."))
    report = Promotion(
        name=known.name,
        url=site.url,
        obstacles=obstacles + ([] if force else await what_waiting_cannot_cure(site, status)),
        epoch=known.epoch,
        position=known.position,
        relisting=known.relisting,
        former_primary=known.primary_name,
        last_contact_at=known.last_contact_at,
        unread_count=max(known.primary_position - known.position, 0),
        stranded_count=status.stranded_count,
        other_sites={row.name: row.url for row in await site.db.fetch(select(sites)) if row.name != known.name},
    )
    lacks_some = any(type.excluded_count or type.verified_count < type.count for type in status.types.values())
    if lacks_some and (force or request.dry_run) and (missing := as_dicts(await site.db.search(_MISSING))):
        report.missing_count, report.missing = missing[0]["total"], [Blob(**row) for row in missing]
    return report


async def what_waiting_cannot_cure(site: Secondary, status: SecondaryStatus) -> list[SiteProblem]:
    """What keeps this site from ever verifying every live blob, which a planned promotion needs."""
    obstacles = [problem for problem in status.problems if problem.code in ("stranded", Cause.LOST_ON_PRIMARY)]
    if status.paused:
        message = f"This site is paused. Run `geoblob sites resume {status.name}` at the primary."
        obstacles.append(SiteProblem(code="paused", message=message))
    excluded = sum(type.excluded_count for type in status.types.values())
    all_on = all(type.replication_enabled for type in await site.catalog.types())
    is_being_lifted = status.open_request_count and all_on and not (site.controls.include or site.controls.exclude)
    if excluded and not is_being_lifted:
        message = (
            f"This site leaves out {count_of(excluded, 'blob')}. At the primary, lift its filters with "
            "`geoblob sites set`, and switch every type on with `geoblob types enable`."
        )
        obstacles.append(SiteProblem(code="excluded", message=message))
    if not site.is_within_reach:
        message = f"The primary could not follow this site at {site.url}. Restart it with --host and --public-url."
        obstacles.append(SiteProblem(code="out_of_reach", message=message))
    return obstacles


async def seconds_until(site: Secondary, time: datetime | None) -> float:
    """How long this site's clock needs to reach that time of the primary's. A primary of 0.1.0 gives none."""
    now: datetime = (await site.db.fetch(select(func.clock_timestamp())))[0][0]
    return max((time - now).total_seconds(), 0) if time else 0


def clock_obstacles(seconds_behind: float, *, has_handed_over: bool = False) -> list[SiteProblem]:
    """After the handover the limit is doubled, since a refusal then leaves no primary."""
    limit = _LONGEST_WAIT_FOR_THE_CLOCK * (2 if has_handed_over else 1)
    message = (
        f"This site's clock is {format_duration(seconds_behind)} behind the primary's, so its writes would count as "
        "the older ones. Set the clocks of both databases' machines right."
    )
    return [SiteProblem(code="clock_behind", message=message)] if seconds_behind > limit else []


async def _trouble_with_the_primary(site: Secondary) -> list[SiteProblem]:
    try:
        async with asyncio.timeout(_PRIMARY_ANSWERS_WITHIN):
            await site.beat()
    except TimeoutError:
        code, message = "primary_unreachable", f"The primary at {site.upstream.url} does not answer."
    except GeoblobError as error:
        code, message = error.code, error.detail
    else:
        return clock_obstacles(await seconds_until(site, site.primary_time))
    advice = " If it is lost, add --force." if code == "primary_unreachable" else ""
    return [SiteProblem(code=code, message=message + advice)]
