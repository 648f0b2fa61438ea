"""Keeping a copy of the primary's log of events, and adding this site's own to it."""

from secondary_service.site import Secondary
from shared.db import events, role
from shared.wire.events import EventExchange


async def keep_up_with_events(site: Secondary) -> bool:
    """Exchange events if either site has news. A primary of 0.1.0 names no last event, and is left alone."""
    if site.last_event is None or not site.reachable or site.is_far_behind:  # blobs go first
        return False
    _, position, has_own = await events.end(site.db)
    return (has_own or position != site.last_event) and await exchange_events(site)


async def exchange_events(site: Secondary) -> bool:
    """One step. True if there may be more."""
    id, position, has_own = await events.end(site.db)
    offered = await events.unnumbered(site.db) if has_own else []
    answer = await site.upstream.exchange_events(EventExchange(last_id=id, last_position=position, offered=offered))
    if not (answer.has_parted or answer.rows):
        return False
    async with site.db.transaction() as connection:
        await role.hold(connection, site.role)
        await (events.unnumber_the_last(connection) if answer.has_parted else events.mirror(connection, answer.rows))
    site.events_grew.wake()
    return True


async def catch_up_with_events(site: Secondary) -> None:
    """Copy the log as far as the last heartbeat's answer had it."""
    target = site.last_event or 0
    while (await events.end(site.db))[1] < target and await exchange_events(site):
        pass
