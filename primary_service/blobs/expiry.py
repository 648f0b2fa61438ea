"""Moving the blobs that have outlived their type's `expire_after` to the trash."""

from sqlalchemy import func, select, true

from primary_service.db import blobs
from primary_service.db.tables import SCHEMA, types
from primary_service.site import Primary
from shared.db.columns import among
from shared.wire.replication import BATCH_COUNT

EXPIRY = "(expiry)"
"""Who deleted them. No token can have this name."""

_row = SCHEMA.blobs.c
_too_old = _row.changed_at < func.now() - func.make_interval(0, 0, 0, 0, 0, 0, types.c.expire_after)
_is_due = (_row.type == types.c.name, _row.deleted_at.is_(None), _row.position.is_not(None), _too_old)
_oldest = select(_row.id, _row.type, _row.key).where(*_is_due).order_by(_row.changed_at).limit(BATCH_COUNT).lateral()
_DUE = select(_oldest).join_from(types, _oldest, true()).where(types.c.expire_after.is_not(None))


async def expire(site: Primary) -> bool:
    """One batch of each type. True if there may be more."""
    due = await site.db.fetch(_DUE)
    for type in {blob.type for blob in due}:
        keys, ids = ([getattr(blob, name) for blob in due if blob.type == type] for name in ("key", "id"))
        async with site.db.transaction() as connection:
            now = await blobs.lock_keys(connection, type, keys)
            await blobs.holders(connection, type, keys)
            # Asked again, because the blob may have been written anew, or the rule lifted.
            still_due = await connection.scalars(select(_row.id).where(among(_row.id, ids), *_is_due))
            await blobs.bury(connection, still_due.all(), now, EXPIRY, replaced=False)
        site.after_write()
    return len(due) >= BATCH_COUNT
