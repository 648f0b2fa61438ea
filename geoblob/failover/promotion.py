"""Making a site the primary."""

import asyncio
import time
from contextlib import suppress
from typing import NoReturn

import structlog
from sqlalchemy import select, update

from geoblob.failover import readiness
from geoblob.failover.reassign import reassign
from geoblob.failover.to_primary import become_primary
from primary_service.db import feed
from primary_service.site import Primary
from secondary_service.db import identity
from secondary_service.replication.events import catch_up_with_events, exchange_events
from secondary_service.site import Secondary
from shared.db import events, tables
from shared.db.engine import AnyRow
from shared.tasks import race
from shared.wire.errors import GeoblobError
from shared.wire.events import Kind
from shared.wire.failover import Handover, PromoteRequest, Promotion, Succession
from shared.wire.status import Role, SecondaryStatus, SiteProblem

_LONGEST_FENCE = 10  # how long writes are still refused after this process has died
_LOOK_EVERY = 0.05

log = structlog.get_logger()


async def promote(site: Primary | Secondary, request: PromoteRequest, by: str) -> Promotion:
    if isinstance(site, Primary):
        return await _promote_again(site, request, by)
    try:
        return await _promote_secondary(site, request, by)
    except GeoblobError:
        if known := await _as_promoted_meanwhile(site):
            return Promotion(
                name=known.name, url=site.url, already_primary=True, epoch=known.epoch, position=known.head
            )
        raise


async def _as_promoted_meanwhile(site: Secondary) -> AnyRow | None:
    """The identity, if an earlier promotion has overtaken this one: it goes on when its caller has left."""
    with suppress(GeoblobError):
        promoted = select(tables.identity, feed.HEAD.label("head")).where(tables.identity.c.role == Role.PRIMARY)
        return next(iter(await site.db.fetch(promoted)), None)
    return None


async def _promote_secondary(site: Secondary, request: PromoteRequest, by: str) -> Promotion:
    report = await readiness.assess(site, request)
    if request.dry_run:
        return report
    _require_none(report.obstacles)
    if request.force:
        report.epoch = await become_primary(site, by)
    else:
        await catch_up_with_events(site)
        await _catch_up(site, request.timeout)
        report.epoch = await _take_over(site, request.timeout, by)
        report.unread_count = 0
    report.promoted = True
    log.warning("promoted", epoch=report.epoch, forced=request.force, missing=report.missing_count)
    return report


async def _promote_again(site: Primary, request: PromoteRequest, by: str) -> Promotion:
    """Give a primary the next term, if it is forced to outrank a site that has fenced or rivals it."""
    status = await site.status()
    report = Promotion(name=site.name, url=site.url, epoch=status.epoch, position=status.position)
    contested = [problem for problem in status.problems if problem.code in ("fenced", "rival_primary")]
    report.already_primary, report.obstacles = not contested, [] if request.force else contested
    if request.dry_run or not contested:
        return report
    _require_none(report.obstacles)
    async with site.without_writers() as (connection, current, _):
        term = ((current and current.term) or site.term).following()
        await reassign(connection, site, fence=None, **term.model_dump())
        await events.record(connection, Kind.SITE_PROMOTED, by, epoch=term.epoch, forced=True)
        unheard = {"unnotified": True, "rival": False, "last_status": None, "receipt": None}
        others = await connection.execute(update(tables.sites).values(unheard).returning(tables.sites))
        report.other_sites = {other.name: other.url for other in others}
    report.promoted, report.epoch = True, term.epoch
    log.warning("promoted", epoch=report.epoch, forced=True)
    return report


async def _catch_up(site: Secondary, timeout: float) -> None:
    """Copy what has been written so far, while writes go on. Only the rest is copied behind the fence."""
    deadline, target, passed_at = time.monotonic() + timeout, (await identity.read(site.db)).primary_position, None
    while True:
        status = await _look(site, deadline)
        if status.position >= target and not status.relisting and not status.open_request_count:
            passed_at = passed_at or status.as_of
            if not status.unverified_since or status.unverified_since > passed_at:
                return
        await asyncio.sleep(_LOOK_EVERY)


async def _take_over(site: Secondary, timeout: float, by: str) -> int:
    lease = min(site.settings.lease, _LONGEST_FENCE)

    async def keep_the_fence_up() -> NoReturn:
        while True:
            await asyncio.sleep(lease / 3)
            await site.upstream.hold_writes(lease)

    try:
        await site.upstream.hold_writes(lease)
        cursor, handover = await race(_drain(site, time.monotonic() + timeout), keep_the_fence_up())
        await _await_clock(site, handover)
        return await become_primary(site, by, handover, cursor)
    except GeoblobError as error:
        raise GeoblobError(error.code, f"{error.detail} {await _give_up(site, lease)}", **error.extra) from error


async def _drain(site: Secondary, deadline: float) -> tuple[str, Succession]:
    while True:
        known, status = await identity.read(site.db), await _look(site, deadline)
        if status.in_sync and not status.open_request_count and status.position == known.position and known.cursor:
            if site.last_event is not None and await exchange_events(site):  # so that the log goes on from its end
                continue
            try:
                return known.cursor, await site.upstream.hand_over(Handover(cursor=known.cursor, url=site.url))
            except GeoblobError as error:
                if error.code != "not_drained":
                    raise
        await asyncio.sleep(_LOOK_EVERY)


async def _await_clock(site: Secondary, handover: Succession) -> None:
    """Wait until this site's clock has passed the old primary's last write, since times order a key's versions."""
    while left := await readiness.seconds_until(site, handover.now):
        _require_none(readiness.clock_obstacles(left, has_handed_over=True))
        await asyncio.sleep(left)


async def _look(site: Secondary, deadline: float) -> SecondaryStatus:
    status = await site.status()
    _require_none(await readiness.what_waiting_cannot_cure(site, status))
    if time.monotonic() > deadline:
        message = "This site has not verified everything in time. Let `geoblob status --wait` end, or raise --timeout."
        _require_none([SiteProblem(code="behind", message=message), *status.problems])
    return status


async def _give_up(site: Secondary, lease: float) -> str:
    """Ask the primary to take writes again, and return what has become of it."""
    with suppress(GeoblobError, TimeoutError):
        async with asyncio.timeout(lease):
            stepped_down = (await site.upstream.resume_writes()).stepped_down
        return stepped_down.message if stepped_down else "The primary has not handed over."
    return f"Unless the primary has handed over, its fence ends within {lease:g} seconds. `promote` can be repeated."


def _require_none(obstacles: list[SiteProblem]) -> None:
    if obstacles:
        detail = " ".join(obstacle.message for obstacle in obstacles)
        raise GeoblobError("not_ready", detail, obstacles=[obstacle.model_dump() for obstacle in obstacles])
