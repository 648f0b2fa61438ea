"""Deleting the blobs that have outlived their type's `expire_after`."""

from sqlalchemy import exists, func, select, true

from primary_service.db.blobs import Holder
from primary_service.db.keys import LockedKeys
from primary_service.site import Primary
from shared.db import tables
from shared.db.columns import with_ids
from shared.db.tables import identity, types
from shared.upkeep.marker import HOLD_AFTER_RESTORE, checkpoint
from shared.wire.errors import FENCE_ERRORS, GeoblobError
from shared.wire.replication import BATCH_COUNT

EXPIRY = "(expiry)"
"""Who deleted them. No token can have this name."""

_row = tables.blobs.c
_too_old = _row.changed_at < func.now() - func.make_interval(0, 0, 0, 0, 0, 0, types.c.expire_after)
TRUSTED = ~exists().where(identity.c.restored_at > func.now() - HOLD_AFTER_RESTORE)
"""A restored database may hold a rule that has been lifted since, and ages from before a blob's last write."""
_is_due = (_row.type == types.c.name, _row.deleted_at.is_(None), _row.position.is_not(None), _too_old, TRUSTED)
_oldest = select(_row.type, _row.key).where(*_is_due).order_by(_row.changed_at).limit(BATCH_COUNT).lateral()
_DUE = select(_oldest).join_from(types, _oldest, true()).where(types.c.expire_after.is_not(None))
_STILL_DUE = select(true()).select_from(types).where(*_is_due).correlate(tables.blobs).scalar_subquery()


async def expire(site: Primary) -> bool:
    """One batch of each type. True if there may be more."""
    if not (due := await site.db.fetch(_DUE)):
        return False
    await checkpoint(site, advance=False)  # finds out a restore
    try:
        for type in {blob.type for blob in due}:
            await _trash(site, type, [blob.key for blob in due if blob.type == type])
    except GeoblobError as error:
        if error.code not in (*FENCE_ERRORS, "unknown_type"):
            raise
        return False
    return len(due) >= BATCH_COUNT


async def _trash(site: Primary, type: str, keys: list[str]) -> None:
    async with site.db.transaction() as connection:
        locked = await LockedKeys.lock(connection, type, keys, EXPIRY)
        ids = [holder.id for holder in (await locked.read_holders(Holder)).values()]
        # Asked again, because the blob may have been written anew, or the rule lifted.
        still_due = await connection.scalars(select(_row.key).where(with_ids(tables.blobs, ids, _STILL_DUE)))
        await locked.delete({*still_due})
    await site.after_batch()
