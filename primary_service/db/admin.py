"""The primary's identity and types."""

from uuid import uuid4

from sqlalchemy import select, update
from sqlalchemy.dialects.postgresql import insert

from shared.db.engine import AnyRow, Connection, Database
from shared.db.tables import identity, types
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


async def put_type(connection: Connection, type: BlobType) -> bool:
    """Add the type, or replace its settings. True if it is new."""
    created = await connection.execute(insert(types).values(type.model_dump()).on_conflict_do_nothing())
    await connection.execute(update(types).where(types.c.name == type.name).values(type.model_dump()))
    return created.rowcount == 1


async def ensure_type(db: Database, name: str) -> None:
    await db.execute(insert(types).values(name=name).on_conflict_do_nothing())
