"""Making a prefix what it was at a time.

It is a series of ordinary restores and deletes, which leave the past as it was. So a second run finds nothing to do,
an interrupted one can be repeated, and a restore to the time before it undoes it.
"""

from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from pydantic import BaseModel

from primary_service.blobs.restore import still_restorable
from primary_service.db import identity
from primary_service.db.blobs import Holder
from primary_service.db.keys import LockedKeys
from primary_service.site import Primary
from shared.db import as_of
from shared.db.key_walk import KeyRange
from shared.wire.blobs import MOST_NAMED
from shared.wire.recovery import RestoreRequest, Rewound
from shared.wire.replication import BATCH_COUNT

_MAX_MISSING = 10_000


class _Past(BaseModel):
    id: UUID
    key: str
    sha256: str
    missing: bool


class _Plan(NamedTuple):
    """What it takes for one batch of keys."""

    restore: dict[str, UUID]
    delete: list[str]
    missing: list[str]
    unchanged: int
    from_the_future: list[str]
    """Written while a clock was ahead. No time can name their blobs, so nothing could undo their delete."""


async def rewind(site: Primary, request: RestoreRequest, then: datetime, by: str) -> Rewound:
    type, keys = request.type, KeyRange.of(key=request.key, prefix=request.prefix)
    await site.catalog.check_type(type)
    await site.refuse_if_fenced()
    result = Rewound(count=0, began_at=await as_of.require_past(site.db, then))
    async for batch in as_of.keys_since(site.db, type, keys, then, BATCH_COUNT):
        plan = await _plan(site, type, batch, then)
        if (plan.restore or plan.delete) and not request.dry_run:
            plan = await _carry_out(site, type, plan, by)
        _add(result, plan)
    return result


async def _plan(site: Primary, type: str, keys: list[str], then: datetime) -> _Plan:
    past = await as_of.blobs_then(site.db, _Past, type, keys, then)
    live = await site.catalog.by_keys(type, keys, "id", "sha256", "live_since")
    now = await as_of.require_past(site.db, then)
    future = {key for key, holder in live.items() if holder.live_since > now}
    keys = [key for key in keys if key not in future]
    restore, missing = {}, []
    for key in keys:
        old, holder = past.get(key), live.get(key)
        if old and not old.missing and not (holder and holder.id == old.id):
            restore[key] = old.id
        elif old and old.missing and not (holder and holder.sha256 == old.sha256):
            missing.append(key)
    delete = [key for key in keys if key in live and key not in past]
    return _Plan(restore, delete, missing, len(past.keys() & keys) - len(restore) - len(missing), sorted(future))


async def _carry_out(site: Primary, type: str, plan: _Plan, by: str) -> _Plan:
    """Returns what was done. Since the plan was made, a blob may have been purged or have come back."""
    async with site.db.transaction() as connection:
        locked = await LockedKeys.lock(connection, type, [*plan.restore, *plan.delete], by)
        await identity.expect_attributes(connection)
        holders = await locked.read_holders(Holder, also_lock=[*plan.restore.values()])
        restore = await still_restorable(connection, [*plan.restore.values()])
        await locked.revive(restore)
        await locked.delete(delete := {key: None for key in plan.delete if key in holders})
    site.after_rescue()
    site.after_write()
    back = {key for key, id in plan.restore.items() if key in holders and holders[key].id == id}
    missing = sorted({*plan.missing, *plan.restore.keys() - restore.keys() - back})
    return _Plan(restore, [*delete], missing, plan.unchanged + len(back), plan.from_the_future)


def _add(result: Rewound, plan: _Plan) -> None:
    result.count += len(plan.restore)
    result.deleted_count += len(plan.delete)
    result.missing_count += len(plan.missing)
    result.conflict_count += len(plan.from_the_future)
    result.conflicts = [*result.conflicts, *plan.from_the_future][:MOST_NAMED]
    result.unchanged_count += plan.unchanged
    result.restored = [*result.restored, *sorted(plan.restore)][:MOST_NAMED]
    result.deleted = [*result.deleted, *plan.delete][:MOST_NAMED]
    result.missing = [*result.missing, *plan.missing][:_MAX_MISSING]
