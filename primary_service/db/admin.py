"""The primary's identity and types."""

from typing import Any
from uuid import uuid4

import structlog
from sqlalchemy import delete, func, select, update
from sqlalchemy.dialects.postgresql import insert

from primary_service.db import fence
from primary_service.db.feed import HEAD
from shared.db import locks
from shared.db.blob_rows import LIVE, VERSION_OR_MARKER
from shared.db.engine import AnyRow, Connection, Database
from shared.db.tables import blobs, identity, sites, types
from shared.db.types import named, require
from shared.tokens import new_token
from shared.wire.admin import NEVER_PUBLIC, BlobType, TypeRecord
from shared.wire.errors import GeoblobError
from shared.wire.status import Role

log = structlog.get_logger()


async def establish_identity(db: Database, name: str | None = None) -> AnyRow:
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


async def add_type(connection: Connection, name: str) -> bool:
    """Add the type, with default settings, unless it exists. True if it is new."""
    if await named(connection, name):
        return False
    await connection.execute(delete(types).where(types.c.name == name))
    made = func.jsonb_build_object("created_at", func.now())
    await connection.execute(insert(types).values(name=name, attributes=made).on_conflict_do_nothing())
    return True


async def change_type(connection: Connection, name: str, **settings: Any) -> BlobType:
    """Change these settings, and those of the type's `attributes` that are given. The caller has the feed's lock."""
    old = await require(connection, name)
    new = TypeRecord(**vars(old) | settings | {"attributes": old.attributes | settings.get("attributes", {})})
    if new.retention and not new.versioning:
        raise GeoblobError("invalid_request", "`retention` needs `versioning`. Switch both on, or both off.")
    if new.public and name in NEVER_PUBLIC:
        raise GeoblobError(
            "invalid_request", f"A type named {name} cannot be public, since /{name}/ is the site's own."
        )
    if old.versioning and not new.versioning:
        new.attributes |= {"suspended": True, "object_lock": False}
    if new.retention:
        new.attributes["object_lock"] = True
    if new.has_versions:
        await expect_attributes(connection)
    await connection.execute(update(types).where(types.c.name == name).values(removed=False, **new.model_dump()))
    return BlobType(**vars(new))


async def remove_type(connection: Connection, name: str) -> bool:
    """Remove a type, unless it has a blob or version. Its trash stays, and is found again in a new one of its name."""
    await require(connection, name)
    for kind in (LIVE, VERSION_OR_MARKER):
        if await connection.scalar(select(blobs.c.id).where(blobs.c.type == name, kind).order_by(blobs.c.key).limit(1)):
            return False
    await connection.execute(update(types).where(types.c.name == name).values(removed=True))
    return True


async def ensure_type(db: Database, name: str) -> None:
    await db.execute(
        insert(types).values(name=name).on_conflict_do_update(index_elements=["name"], set_={"removed": False})
    )


async def expect_attributes(connection: Connection) -> None:
    """Record that from here on the feed has what a secondary of 0.1.0 drops."""
    await connection.execute(
        update(identity).where(identity.c.attributes_since.is_(None)).values(attributes_since=HEAD)
    )
