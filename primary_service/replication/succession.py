"""The primary's part in a failover: holding writes, handing over, and hearing of a later primary."""

from datetime import timedelta

import structlog

from primary_service.db import feed, fence, sites
from primary_service.db.fence import Fence
from primary_service.replication.changes import check_cluster
from primary_service.site import Primary
from shared.wire.errors import GeoblobError
from shared.wire.failover import Handover, Introduction, Standing
from shared.wire.replication import Term

log = structlog.get_logger()


async def hold_writes(site: Primary, name: str, seconds: float) -> None:
    async with site.without_writers() as (connection, current, now):
        _require_free_for(name, current)
        if not (current and current.term):
            if await sites.would_drop_attributes(connection, name):
                detail = f"{name} runs 0.1.0, and lacks versions and what S3 has recorded. Upgrade it first."
                raise GeoblobError("not_ready", detail)
            await fence.write(connection, Fence(by=name, until=now + timedelta(seconds=seconds)))
    await site.sequence()


async def resume_writes(site: Primary, name: str) -> None:
    """Lift this site's fence, unless the handover is recorded: from then on it may be taking writes."""
    async with site.without_writers() as (connection, current, _):
        if current and current.by == name and not current.term:
            await fence.write(connection, None)


async def hand_over(site: Primary, name: str, handover: Handover) -> Term:
    """Give the caller the next term, if its cursor shows that it has seen every write. It may be repeated."""
    cursor = feed.Cursor.parse(handover.cursor)
    check_cluster(site, cursor.cluster_id)
    async with site.without_writers() as (connection, current, _):
        _require_free_for(name, current)
        if not await feed.is_read_to_the_end(connection, cursor):
            raise GeoblobError("not_drained", "The feed has changes that this site has not seen.")
        term = (current and current.term) or site.term.following()
        await fence.write(connection, Fence(by=name, term=term, url=handover.url, handed_over=True))
    log.warning("handed over", to=name, epoch=term.epoch)
    return term


async def meet(site: Primary, name: str, introduction: Introduction) -> Standing:
    if term := introduction.term:
        await hear_of(site, name, term, introduction.url)
        if introduction.url and term.rivals(site.term):
            await sites.record_notified(site.db, name, rival=True)
    await sites.give_up_kept_place(site.db, introduction.site_id, name)
    return await standing(site, name)


async def hear_of(site: Primary, name: str, term: Term, url: str | None = None) -> None:
    """A higher epoch fences this site for good. `url` is given if the caller is that epoch's primary."""
    check_cluster(site, term.cluster_id)
    if term.epoch <= site.term.epoch:
        return
    async with site.without_writers() as (connection, current, _):
        news = Fence(by=name, term=term, url=url, taken_over=bool(url))
        if current and current.term:
            if (current.term.epoch, current.taken_over) >= (term.epoch, news.taken_over):
                return
            if current.handed_over and current.by == name and news.taken_over:
                news.handed_over, news.url = True, current.url  # the one that `promote` named, whichever process calls
        await fence.yield_to(connection, news, term.epoch)
    log.warning("another primary has taken over", told_by=name, epoch=term.epoch)
    site.fenced.wake()


async def standing(site: Primary, name: str) -> Standing:
    current = await site.current_fence()
    stepped_down = current.as_problem() if current else None
    return Standing(term=site.term, name=name, primary_name=site.name, stepped_down=stepped_down)


def _require_free_for(successor: str, current: Fence | None) -> None:
    if current and (current.by != successor or (current.term and not current.handed_over)):
        raise current.refusal()
