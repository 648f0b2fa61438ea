"""What a primary does by itself after a failover: the new one tells the others, and the old one follows it."""

import asyncio
from contextlib import aclosing, suppress
from functools import partial

from geoblob.failover.following import follow
from primary_service.db import sites
from primary_service.replication import succession
from primary_service.site import Primary
from secondary_service.upstream import Upstream
from shared.upkeep.lifespan import Loop
from shared.wire.errors import GeoblobError
from shared.wire.events import SITE
from shared.wire.failover import Introduction
from shared.wire.status import SILENCE_LIMIT
from shared.work.loops import repeat

_ANSWER_WITHIN = 5


def loops_of(site: Primary) -> list[Loop]:
    loops = [repeat(partial(_follow_the_successor, site), site.problems, every=60, wakeup=site.fenced)]
    if site.term.epoch > 1:
        loops.append(repeat(partial(_call_the_silent, site), site.problems, every=SILENCE_LIMIT.total_seconds()))
    return loops


async def _call_the_silent(site: Primary) -> bool:
    """Tell the silent sites of this term. The former primary, a rival or a restored one may be taking writes."""
    silent = await sites.silent(site.db)
    await asyncio.gather(*(_call(site, other.name, other.url) for other in silent))
    if urgent := any(other.unnotified for other in silent):
        await asyncio.sleep(1)
    return urgent


async def _call(site: Primary, name: str, url: str) -> None:
    with suppress(GeoblobError, TimeoutError):  # the status lists it as silent
        upstream = Upstream(url, site.identity.site_token, site.settings)
        async with aclosing(upstream), asyncio.timeout(_ANSWER_WITHIN):
            await sites.record_notified(site.db, name, rival=await _is_a_rival(site, name, upstream))


async def _is_a_rival(site: Primary, name: str, other: Upstream) -> bool:
    try:
        standing = await other.introduce(Introduction(site_id=site.id, term=site.term, url=site.url))
    except GeoblobError as error:
        if error.code != "not_primary":
            raise
        return False
    await succession.hear_of(site, name, standing.term, other.url)
    return standing.term.rivals(site.term)


async def _follow_the_successor(site: Primary) -> None:
    current = await site.current_fence()
    if current and current.handed_over and current.taken_over and current.url:
        await follow(site, current.url, None, SITE)
