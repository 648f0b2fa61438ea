"""Bringing blobs back from the trash. They keep their ids, so no site that still has the bytes fetches them again."""

from collections.abc import AsyncIterator, Sequence

from sqlalchemy import exists, func, select

from primary_service.db import blobs
from primary_service.db.tables import SCHEMA
from primary_service.site import Primary
from shared.db.catalog import selected
from shared.db.columns import among
from shared.db.engine import AnyRow
from shared.db.trash import in_trash
from shared.wire.errors import GeoblobError
from shared.wire.recovery import Restored, RestoreRequest
from shared.wire.replication import BATCH_COUNT

_MAX_REPORTED = 1000
_row = SCHEMA.blobs.c
# A promoted site knows of deleted blobs that it never received.
_HELD = exists().where(SCHEMA.states.c.id == _row.id)


async def restore(site: Primary, request: RestoreRequest, by: str) -> Restored:
    await site.catalog.check_type(request.type)
    one_blob = request.key is not None or request.id is not None
    result = Restored(count=0)
    async for found in _last_deleted(site, request):
        # In a sweep, an older version of a key that was simply overwritten is no conflict: nothing was lost.
        if wanted := [blob for blob in found if one_blob or request.replace or not blob.replaced]:
            await _restore_batch(site, request, wanted, by, result)
    if result.conflicts and not result.count:
        detail = f"{request.type}/{result.conflicts[0]} has a live blob. With `replace`, that one moves to the trash."
        raise GeoblobError("key_taken", detail, **result.model_dump())
    if one_blob and not result.count:
        raise GeoblobError("not_found", "The primary's trash has no such blob. A secondary's may still have it.")
    return result


async def _last_deleted(site: Primary, request: RestoreRequest) -> AsyncIterator[Sequence[AnyRow]]:
    """For each key, the most recently deleted of the blobs that the request names."""
    only = [in_trash(SCHEMA), selected(SCHEMA.blobs, request)]
    if request.id:
        only.append(_row.id == request.id)
    if request.deleted_since:
        only.append(_row.deleted_at >= request.deleted_since)
    age = func.row_number().over(partition_by=_row.key, order_by=_row.deleted_at.desc()).label("age")
    after = ""
    while True:
        versions = select(_row.id, _row.key, _row.replaced, age).where(*only, _row.key > after).subquery()
        newest = select(versions).where(versions.c.age == 1).order_by(versions.c.key)
        if not (found := await site.db.fetch(newest.limit(BATCH_COUNT))):
            return
        yield found
        after = found[-1].key


async def _restore_batch(
    site: Primary, request: RestoreRequest, wanted: Sequence[AnyRow], by: str, result: Restored
) -> None:
    keys, ids = [blob.key for blob in wanted], [blob.id for blob in wanted]
    async with site.db.transaction() as connection:
        now = await blobs.lock_keys(connection, request.type, keys)
        holders = await blobs.holders(connection, request.type, keys, also_lock=ids)
        still_there = select(_row.id, _row.key).where(among(_row.id, ids), in_trash(SCHEMA), _HELD).order_by(_row.key)
        found = (await connection.execute(still_there)).all()
        conflicts = [] if request.replace else [key for _, key in found if key in holders]
        restored = {key: id for id, key in found if request.replace or key not in holders}
        await blobs.bury(connection, [holders[key].id for key in restored if key in holders], now, by, replaced=True)
        await blobs.revive(connection, list(restored.values()), now)
        await site.verification.fire_on(connection, "reset", restored.values())  # the trash is not on the schedule
    site.after_write()
    result.count += len(restored)
    result.conflict_count += len(conflicts)
    result.conflicts = [*result.conflicts, *conflicts][:_MAX_REPORTED]
