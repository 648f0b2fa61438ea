"""Adding, changing and removing types."""

from typing import Any

from sqlalchemy import delete, func, select, update
from sqlalchemy.dialects.postgresql import insert

from primary_service.db.identity import expect_attributes
from shared.db.blob_rows import LIVE, VERSION_OR_MARKER
from shared.db.engine import Connection
from shared.db.lifecycle import details_of
from shared.db.tables import blobs, types
from shared.db.types import named, require
from shared.wire.admin import NEVER_PUBLIC, BlobType, Protection, TypeRecord
from shared.wire.errors import GeoblobError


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
    return details_of(new)


async def remove_type(connection: Connection, name: str) -> bool:
    """Remove a type, unless it has a blob or version. Its trash stays, and is found again in a new one of its name."""
    await require(connection, name)
    for kind in (LIVE, VERSION_OR_MARKER):
        if await connection.scalar(select(blobs.c.id).where(blobs.c.type == name, kind).order_by(blobs.c.key).limit(1)):
            return False
    await connection.execute(update(types).where(types.c.name == name).values(removed=True))
    return True


async def remake_type(connection: Connection, name: str, protection: Protection) -> bool:
    """Add a type for returned blobs, with only the settings that protect them. One that exists keeps its own."""
    if not await add_type(connection, name):
        await connection.execute(update(types).where(types.c.name == name).values(removed=False))
        return False
    attributes = {"object_lock": True} if protection.object_lock else {}
    await change_type(connection, name, **protection.model_dump(exclude={"object_lock"}), attributes=attributes)
    return True
