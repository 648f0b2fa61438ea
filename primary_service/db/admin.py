"""The primary's identity and types."""

from typing import Any
from uuid import uuid4

from sqlalchemy import delete, func, select, type_coerce, update
from sqlalchemy.dialects.postgresql import JSONB, insert

from primary_service.db.feed import HEAD
from shared.db.blob_rows import LIVE
from shared.db.engine import AnyRow, Connection, Database
from shared.db.tables import blobs, identity, types
from shared.db.types import named, require
from shared.tokens import new_token
from shared.wire.admin import BlobType
from shared.wire.status import Role


async def establish_identity(db: Database) -> AnyRow:
    """Load the identity. The first start founds a cluster, and makes a token for the day on which the site follows."""
    term = {"cluster_id": uuid4(), "epoch": 1, "term_id": uuid4(), "site_token": new_token()}
    founding = insert(identity).values(role=Role.PRIMARY, first_role=Role.PRIMARY, name=Role.PRIMARY, **term)
    async with db.transaction() as connection:
        await connection.execute(founding.on_conflict_do_nothing())
        return (await connection.execute(select(identity))).one()


async def add_type(connection: Connection, name: str) -> bool:
    """Add the type, with default settings, unless it exists. True if it is new."""
    if await named(connection, name):
        return False
    await connection.execute(delete(types).where(types.c.name == name))
    made = func.jsonb_build_object("created_at", func.now())
    await connection.execute(insert(types).values(name=name, attributes=made).on_conflict_do_nothing())
    return True


async def change_type(connection: Connection, name: str, **settings: Any) -> BlobType:
    await require(connection, name)
    changing = update(types).where(types.c.name == name).values(removed=False, **settings)
    return BlobType(**(await connection.execute(changing.returning(types))).one()._mapping)


async def describe_type(connection: Connection, name: str, **attributes: Any) -> None:
    """Set these of the type's attributes."""
    await change_type(connection, name, attributes=types.c.attributes.concat(type_coerce(attributes, JSONB)))


async def remove_type(connection: Connection, name: str) -> bool:
    """Remove a type, unless it has a live blob. Its trash stays, and is found again under a new type of that name."""
    await require(connection, name)
    if await connection.scalar(select(blobs.c.id).where(blobs.c.type == name, LIVE).order_by(blobs.c.key).limit(1)):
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
