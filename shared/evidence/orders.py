"""Carrying out the orders that await this site."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from functools import partial
from uuid import UUID

from shared.evidence.audit import audit
from shared.evidence.parts import Line, Part
from shared.evidence.reverify import reverify
from shared.site import Site
from shared.tasks import Crew
from shared.work.loops import repeat


async def follow_orders(site: Site, line: Line, awaiting: Callable[[], Awaitable[Sequence[UUID]]]) -> None:
    """Each order has a task of its own, so that a long reverify holds up no audit."""

    async def look() -> None:
        await crew.keep({id: partial(persist, id) for id in await awaiting()})

    async def persist(id: UUID) -> None:
        await repeat(partial(_carry_out, site, line, id), site.problems, every=3600)

    async with aclosing(Crew()) as crew:
        await repeat(look, site.problems, every=12 * site.settings.idle_pause, wakeup=site.ordered)


async def _carry_out(site: Site, line: Line, id: UUID) -> None:
    part = await Part.take_up(site, line, id)
    if part.order.audit:
        await part.carry_out(audit)
    elif part.order.reverify:
        await part.carry_out(reverify)
