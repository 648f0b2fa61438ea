"""The one transaction in which a primary becomes a secondary. It changes no blob's row."""

from sqlalchemy import func, select

from geoblob.failover.reassign import reassign
from primary_service.db import feed
from primary_service.db.fence import Fence
from primary_service.site import Primary
from shared.db import counts, events, orders, requests
from shared.db.requests import Redo
from shared.db.tables import identity, types
from shared.wire.events import Kind
from shared.wire.failover import Standing
from shared.wire.recovery import RedoRequest
from shared.wire.status import Role


async def become_secondary(site: Primary, url: str, token: str, primary: Standing, by: str) -> None:
    """Follow that primary, as if the site had read its own feed.

    If the new primary does not know that cursor, the site relists, and what only it has becomes stranded.
    """
    async with site.without_writers() as (connection, _, _):
        end = await feed.end(connection, site.term.cluster_id)
        relisting = {"listing": identity.c.listing + 1, "relisting": True}
        progress = {"cursor": str(end), "position": end.position} if end else relisting
        # The fence stops the processes that have not heard of the change.
        fence = Fence(by=primary.primary_name, term=primary.term, url=url, handed_over=True, taken_over=True)
        following = {"primary_url": url, "primary_name": primary.primary_name, "site_token": token}
        own = {
            "role": Role.SECONDARY,
            "controls": {},
            "fence": fence.model_dump(mode="json"),
            "caught_up_at": func.now(),
        }
        await reassign(connection, site, **own, **following, **primary.term.model_dump(), **progress)

        await events.record(connection, Kind.SITE_FOLLOWED, by, primary=primary.primary_name)
        await orders.drop_open(connection)
        for name in await connection.scalars(select(types.c.name).where(~types.c.replication_enabled)):
            await requests.record(connection, Redo.SELECT, RedoRequest(type=name))
        if any(group.cause for group in await counts.totals(connection)):  # a new verdict has them downloaded
            await requests.record(connection, Redo.REVERIFY, RedoRequest(only_failed=True))
