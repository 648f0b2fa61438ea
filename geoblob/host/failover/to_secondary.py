"""Building a secondary's registry from a primary's tables."""

from sqlalchemy import exists, func, insert, literal, select, true

import primary_service.db.tables as old
import secondary_service.db.tables as new
from geoblob.host.failover.switch import copy, identity_after, switching, verdicts_of
from primary_service.db import feed
from primary_service.site import Primary
from secondary_service.site import Secondary
from shared.db.engine import Connection
from shared.wire.blobs import SyncState
from shared.wire.failover import Standing


async def become_secondary(site: Primary, primary_url: str, token: str, primary: Standing) -> None:
    """It is as if the site had read its own feed. If the new primary does not know that cursor, the site lists anew,
    and what only it has becomes stranded."""
    await Secondary.history.migrate(site.db)
    async with switching(site, Secondary) as (connection, known):
        end = await feed.end(connection, known.cluster_id)
        progress = {"cursor": str(end), "position": end.position} if end else {"listing": 1, "relisting": True}
        own = {"primary_url": primary_url, "primary_name": primary.primary_name, "site_token": token}
        await connection.execute(identity_after(known, new.identity, primary.term, controls={}, **own, **progress))
        await connection.execute(insert(new.traffic).values(downloaded_bytes=known.downloaded_bytes))
        await connection.execute(copy(old.tokens, new.tokens))
        await connection.execute(copy(old.sites, new.sites))
        await _carry_blobs(connection)


async def _carry_blobs(connection: Connection) -> None:
    blob, state = old.blobs.c, old.states.c
    replicated = select(old.types.c.name).where(old.types.c.replication_enabled)
    held = select(old.blobs, *(column for column in state if column.name not in blob)).join(old.states).subquery()
    synced = {
        "has_copy": true(),
        "state": literal(SyncState.SYNCED, new.registry.c.state.type),
        "last_synced_at": func.now(),
    }
    wanted = held.c.type.in_(replicated)
    await connection.execute(copy(held, new.registry, wanted=wanted, **synced, **verdicts_of(held)))
    # A purged blob that comes back needs a file name that it has never had.
    purged = ~exists().where(state.id == blob.id)
    await connection.execute(copy(old.blobs, new.registry, purged, wanted=true(), generation=blob.revision + 1))
