"""The primary's own row: founding a cluster, its name, and from where on the feed has attributes."""

from uuid import uuid4

import structlog
from sqlalchemy import select, update
from sqlalchemy.dialects.postgresql import insert

from primary_service.db import fence
from primary_service.db.feed import HEAD
from shared.db import locks
from shared.db.engine import AnyRow, Connection, Database
from shared.db.tables import identity, sites
from shared.tokens import new_token
from shared.wire.errors import GeoblobError
from shared.wire.status import Role

log = structlog.get_logger()


async def establish(db: Database, name: str | None = None) -> AnyRow:
    """Load the identity. The first start founds a cluster, and makes a token for the day on which the site follows."""
    term = {"cluster_id": uuid4(), "epoch": 1, "term_id": uuid4(), "site_token": new_token()}
    founding = insert(identity).values(role=Role.PRIMARY, first_role=Role.PRIMARY, name=name or Role.PRIMARY, **term)
    async with db.transaction() as connection:
        await connection.execute(founding.on_conflict_do_nothing())
        known = (await connection.execute(select(identity))).one()
        if name and name != known.name and known.role == Role.PRIMARY:
            return await _rename(connection, known, name)
        return known


async def _rename(connection: Connection, known: AnyRow, name: str) -> AnyRow:
    """Give the primary another name, which its secondaries learn with their next heartbeat.

    After a failover the flags may be out of date, so a name that cannot be used then does not stop the site.
    """
    await locks.take(connection, locks.Lock.FEED)  # as whoever adds a site or raises the fence does
    if await fence.read(connection):
        obstacle = "Another site is taking over, and knows this one by its present name."
    elif await connection.scalar(select(sites.c.name).where(sites.c.name == name)):
        obstacle = f"There is a secondary named {name}."
        if not known.reassignments:
            raise GeoblobError("invalid_setting", f"{obstacle} Choose another --name.")
    else:
        log.info("renamed", before=known.name, name=name)
        return (await connection.execute(update(identity).values(name=name).returning(identity))).one()
    log.warning("--name is not used", name=known.name, detail=obstacle)
    return known


async def was_renamed(db: Database, name: str, token_hash: str) -> bool:
    """Whether the site that --pair registered with this token took another name while it was the primary."""
    return bool(await db.fetch(select(sites.c.name).where(sites.c.paired_hash == token_hash, sites.c.name != name)))


async def expect_attributes(connection: Connection) -> None:
    """Record that from here on the feed has what a secondary of 0.1.0 drops."""
    await connection.execute(
        update(identity).where(identity.c.attributes_since.is_(None)).values(attributes_since=HEAD)
    )
