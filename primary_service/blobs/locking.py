"""Setting locks, and the rules for what may become of a locked blob."""

from collections.abc import Sequence
from datetime import UTC, datetime
from uuid import UUID

from primary_service.db import blobs
from primary_service.db.keys import LockedKeys
from primary_service.site import Primary
from shared.db import history
from shared.db.history import Entry, VersionName
from shared.db.key_walk import KeyRange
from shared.wire.access import Grant, Scope
from shared.wire.admin import TypeRecord
from shared.wire.blobs import MOST_NAMED
from shared.wire.errors import GeoblobError
from shared.wire.events import Kind
from shared.wire.locks import Lock, LockChange, Locked, LockMode, LockRequest
from shared.wire.replication import BATCH_COUNT
from shared.work.moves import lock_rows


def first_lock(asked: Lock, type: TypeRecord, now: datetime) -> Lock:
    """The lock of a new blob."""
    if asked.holds_at(now):
        _require_versioning(type)
    if asked.lock_mode or not type.retention:
        return asked
    return type.retention.lock_from(now).model_copy(update={"legal_hold": asked.legal_hold})


def require_unlocked(entry: Entry, now: datetime, *, bypass: bool) -> None:
    """Raise unless the version may be deleted. With `bypass`, a governance lock does not count."""
    if entry.legal_hold:
        raise GeoblobError("locked", f"{entry.type}/{entry.key} is under a legal hold.")
    _require_no_weakening(entry, Lock(), now, bypass=bypass)


def may_bypass(grant: Grant, asked: bool) -> bool:
    return asked and grant.has(Scope.ADMIN)


async def lock_one(site: Primary, type: str, name: VersionName, change: LockChange, grant: Grant) -> Entry | None:
    """Change one version's lock, and return the version as it was. None if there is no such blob."""
    [outcome] = await _lock(site, type, [name], change, grant)
    if isinstance(outcome, GeoblobError):
        raise outcome
    return outcome


async def lock_many(site: Primary, request: LockRequest, grant: Grant) -> Locked:
    """Change the locks under a prefix, or of all versions of a key. One that would be weakened stays as it is."""
    await _lock(site, request.type, [], request, grant)  # so that a bad request is refused even with no blob
    result, keys = Locked(count=0), KeyRange.of(key=request.key, prefix=request.prefix)
    kinds = history.BLOBS if request.all_versions else history.ONLY_LIVE
    async for batch in history.batches(site.db, request.type, keys, BATCH_COUNT, kinds):
        outcomes = await _lock(site, request.type, [(entry.key, entry.id) for entry in batch], request, grant)
        refused = [entry.key for entry, outcome in zip(batch, outcomes, strict=True) if isinstance(outcome, Exception)]
        result.count += sum(isinstance(outcome, Entry) for outcome in outcomes)
        result.refused_count += len(refused)
        result.refused = [*result.refused, *refused][:MOST_NAMED]
        await site.after_batch()
    return result


async def _lock(
    site: Primary, type: str, names: Sequence[VersionName], change: LockChange, grant: Grant
) -> list[Entry | GeoblobError | None]:
    outcomes: list[Entry | GeoblobError | None] = []
    locks: dict[UUID, Lock] = {}
    async with site.db.transaction() as connection:
        locked = await LockedKeys.lock(connection, type, [key for key, _ in names], grant.name)
        if change.mode or change.legal_hold:
            _require_versioning(locked.type)
        if change.until and change.until <= locked.now:
            raise GeoblobError("invalid_request", f"A lock must end in the future, not at {change.until.isoformat()}.")
        for entry in await history.named(connection, type, names):
            try:
                if entry and not entry.is_marker:
                    locks[entry.id] = _changed(entry, change, locked.now, grant)
                outcomes.append(entry if entry and not entry.is_marker else None)
            except GeoblobError as refusal:
                outcomes.append(refusal)
        await lock_rows(connection, [*locks])
        await blobs.set_locks(connection, locks)
        holding = {id for id, lock in locks.items() if lock.holds_at(locked.now)}
        await locked.record(Kind.BLOB_LOCKED, holding)
        await locked.record(Kind.BLOB_UNLOCKED, locks.keys() - holding)
    site.after_write()
    site.after_rescue()
    return outcomes


def _changed(entry: Entry, change: LockChange, now: datetime, grant: Grant) -> Lock:
    new = Lock(**vars(entry))
    if change.sets_retention:
        new.lock_mode, new.retain_until = change.mode, change.until
        _require_no_weakening(entry, new, now, bypass=may_bypass(grant, change.bypass_governance))
    if change.sets_hold:
        if entry.legal_hold and not change.legal_hold:
            grant.require_scope(Scope.ADMIN)
        new.legal_hold = change.legal_hold
    return new


def _require_no_weakening(entry: Entry, new: Lock, now: datetime, *, bypass: bool) -> None:
    """Raise if the new lock would shorten one that is in force, or change its mode.

    Even a change to compliance counts, since it would take away the admin's say.
    """
    for mode, until in ((LockMode.COMPLIANCE, entry.promised_until), (entry.lock_mode, entry.retain_until)):
        is_kept = new.lock_mode == mode and until and new.retain_until and new.retain_until >= until
        if until and until > now and not is_kept and not (bypass and mode == LockMode.GOVERNANCE):
            is_final = mode == LockMode.COMPLIANCE
            way_out = "It can only be extended, in the mode compliance." if is_final else "Only an admin can bypass it."
            ends = until.astimezone(UTC).isoformat(timespec="seconds")
            raise GeoblobError("locked", f"{entry.type}/{entry.key} has a {mode} lock until {ends}. {way_out}")


def _require_versioning(type: TypeRecord) -> None:
    if not type.versioning:
        detail = f"A lock needs versioning. Run `geoblob types set {type.name} --versioning`."
        raise GeoblobError("invalid_request", detail)
