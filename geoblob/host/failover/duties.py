"""What a primary does by itself after a failover: the new one tells the others, and the old one follows it."""

import asyncio
from contextlib import aclosing, suppress
from functools import partial

from geoblob.host.failover.following import follow
from primary_service.db import fence, sites
from primary_service.replication import succession
from primary_service.site import Primary
from secondary_service.upstream import Upstream
from shared.upkeep.lifespan import Loop
from shared.wire.errors import GeoblobError
from shared.wire.failover import Introduction
from shared.work.loops import repeat

_CALL_EVERY = 1
_ANSWER_WITHIN = 10


def loops_of(site: Primary) -> list[Loop]:
    return [
        repeat(partial(_tell_the_others, site), site.problems, every=3600),
        repeat(partial(_follow_the_successor, site), site.problems, every=60, bell=site.fenced),
    ]


async def _tell_the_others(site: Primary) -> None:
    """The former primary steps down when it hears. Any other site may turn out to be a rival."""
    calls = [_keep_calling(site, name, url) for name, url in (await sites.untold(site.db)).items()]
    await asyncio.gather(*calls)


async def _keep_calling(site: Primary, name: str, url: str) -> None:
    async with aclosing(Upstream(url, site.identity.site_token, site.settings)) as other:
        while True:
            with suppress(GeoblobError, TimeoutError):  # the status lists it as silent
                if name in await sites.untold(site.db):
                    async with asyncio.timeout(_ANSWER_WITHIN):
                        await sites.record_told(site.db, name, rival=await _is_a_rival(site, name, other))
                return
            await asyncio.sleep(_CALL_EVERY)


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
    async with site.db.autocommit() as connection:
        current = await fence.read(connection)
    if current and current.handed_over and current.taken_over and current.url:
        await follow(site, current.url, None)
