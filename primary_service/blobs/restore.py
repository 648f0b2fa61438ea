"""Bringing blobs back from the trash. They keep their ids, so no site that still has the bytes fetches them again."""

from collections.abc import AsyncIterator, Sequence

from sqlalchemy import select, tuple_

from primary_service.db import blobs
from primary_service.site import Primary
from shared.db import tables, types
from shared.db.blob_rows import HELD, IN_TRASH, select_columns
from shared.db.catalog import selected
from shared.db.columns import with_ids
from shared.db.engine import AnyRow
from shared.wire.errors import GeoblobError
from shared.wire.recovery import Restored, RestoreRequest
from shared.wire.replication import BATCH_COUNT

_MAX_REPORTED = 1000
_row = tables.blobs.c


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
    versions = select(_row.id, _row.key, _row.replaced, _row.deleted_at)
    named = (IN_TRASH, selected(request))
    if request.id:
        versions = versions.where(with_ids(tables.blobs, [request.id], *named))
    else:
        versions = versions.where(*named).order_by(_row.key, _row.id).limit(BATCH_COUNT)
    found, newest = await site.db.fetch(versions), dict[str, AnyRow]()
    while found:
        for blob in sorted([*newest.values(), *found], key=lambda blob: blob.deleted_at):
            if not request.deleted_since or blob.deleted_at >= request.deleted_since:
                newest[blob.key] = blob
        if len(found) < BATCH_COUNT:
            break
        last = found[-1]  # its key may have more versions in the next batch
        yield [newest.pop(key) for key in list(newest) if key != last.key]
        found = await site.db.fetch(
            versions.where(_row.key >= last.key, tuple_(_row.key, _row.id) > (last.key, last.id))
        )
    yield list(newest.values())


async def _restore_batch(
    site: Primary, request: RestoreRequest, wanted: Sequence[AnyRow], by: str, result: Restored
) -> None:
    keys, ids = [blob.key for blob in wanted], [blob.id for blob in wanted]
    async with site.db.transaction() as connection:
        now = await blobs.lock_keys(connection, request.type, keys)
        await types.require(connection, request.type)
        holders = await blobs.holders(connection, request.type, keys, also_lock=ids)
        # A promoted site knows of deleted blobs that it never received.
        still_there = select_columns("id", "key").where(with_ids(tables.blobs, ids, IN_TRASH, HELD))
        found = sorted(await connection.execute(still_there), key=lambda blob: blob.key)
        conflicts = [] if request.replace else [key for _, key in found if key in holders]
        restored = {key: id for id, key in found if request.replace or key not in holders}
        await blobs.trash(connection, [holders[key].id for key in restored if key in holders], now, by, replaced=True)
        await blobs.revive(connection, list(restored.values()), now)
    await site.after_batch()
    result.count += len(restored)
    result.conflict_count += len(conflicts)
    result.conflicts = [*result.conflicts, *conflicts][:_MAX_REPORTED]
