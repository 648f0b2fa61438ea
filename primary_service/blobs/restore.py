"""Bringing back versions, and blobs from the trash. They keep their ids, so no site downloads them again."""

from collections.abc import AsyncIterator, Sequence
from uuid import UUID

from sqlalchemy import select, true

from primary_service.db.blobs import Holder
from primary_service.db.keys import LockedKeys
from primary_service.site import Primary
from shared.db import tables
from shared.db.blob_rows import HELD, IN_TRASH, LIVE, VERSION, select_columns
from shared.db.catalog import selected
from shared.db.columns import given_keys, unindexed, with_ids
from shared.db.engine import AnyRow, Connection
from shared.db.history import TRASH_KEYS, VERSION_KEYS
from shared.db.key_walk import KeyRange, key_batches
from shared.db.trash import LAST_DELETED_AT
from shared.wire.blobs import MOST_NAMED
from shared.wire.errors import GeoblobError
from shared.wire.recovery import Restored, RestoreRequest
from shared.wire.replication import BATCH_COUNT

_row = tables.blobs.c
_RESTORABLE = IN_TRASH | VERSION


async def restore(site: Primary, request: RestoreRequest, by: str) -> Restored:
    await site.catalog.check_type(request.type)
    one_blob = request.key is not None or request.id is not None
    result = Restored(count=0)
    async for found in _last_deleted(site, request):
        # In a sweep, an older version of a key that was simply overwritten is no conflict: nothing was lost.
        if wanted := [blob for blob in found if one_blob or request.replace or not blob.replaced]:
            await _restore_batch(site, request, wanted, by, result)
    if result.count:
        site.after_rescue()
    elif result.conflicts:
        detail = f"{request.type}/{result.conflicts[0]} has a live blob. With `replace`, that one moves to the trash."
        raise GeoblobError("key_taken", detail, **result.model_dump())
    if one_blob and not result.count:
        raise GeoblobError("not_found", "The primary's trash has no such blob. A secondary's may still have it.")
    return result


async def _last_deleted(site: Primary, request: RestoreRequest) -> AsyncIterator[Sequence[AnyRow]]:
    """For each key, the most recently deleted of the blobs that the request names, a batch at a time."""
    only = [_RESTORABLE, *([request.deleted_since <= LAST_DELETED_AT] if request.deleted_since else [])]
    columns = select(_row.id, _row.key, _row.replaced)
    if request.id:
        yield await site.db.fetch(columns.where(with_ids(tables.blobs, [request.id], selected(request), *only)))
        return
    given = given_keys()
    of_key = columns.where(_row.type == request.type, _row.key == given.c.key, ~LIVE, unindexed(*only))
    last = of_key.order_by(_row.deleted_at.desc()).limit(1).correlate(given).lateral()
    keys = KeyRange.of(key=request.key, prefix=request.prefix)
    async for batch in key_batches(site.db, request.type, keys, BATCH_COUNT, TRASH_KEYS, VERSION_KEYS):
        yield await site.db.fetch(select(last).join_from(given, last, true()), keys=batch)


async def _restore_batch(
    site: Primary, request: RestoreRequest, wanted: Sequence[AnyRow], by: str, result: Restored
) -> None:
    keys, ids = [blob.key for blob in wanted], [blob.id for blob in wanted]
    async with site.db.transaction() as connection:
        locked = await LockedKeys.lock(connection, request.type, keys, by)
        holders = await locked.read_holders(Holder, also_lock=ids)
        found = await still_restorable(connection, ids)
        conflicts = [] if request.replace else sorted(found.keys() & holders.keys())
        restored = {key: id for key, id in found.items() if request.replace or key not in holders}
        await locked.revive(restored)
    await site.after_batch()
    result.count += len(restored)
    result.conflict_count += len(conflicts)
    result.conflicts = [*result.conflicts, *conflicts][:MOST_NAMED]


async def still_restorable(connection: Connection, ids: Sequence[UUID]) -> dict[str, UUID]:
    """Those of these blobs that can come back, by key. A promoted site knows of deleted ones that it never received."""
    found = await connection.execute(select_columns("key", "id").where(with_ids(tables.blobs, ids, _RESTORABLE, HELD)))
    return {blob.key: blob.id for blob in found}
