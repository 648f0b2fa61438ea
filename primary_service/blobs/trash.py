"""Deleting blobs and versions. Their bytes stay in the store, as versions or in the trash."""

from collections.abc import Callable, Sequence
from typing import NamedTuple
from uuid import UUID

from primary_service.blobs.locking import require_unlocked
from primary_service.blobs.upload import always
from primary_service.db import blobs
from primary_service.db.blobs import Holder
from primary_service.db.keys import LockedKeys
from primary_service.site import Primary
from shared.db import history
from shared.db.catalog import StoredBlob
from shared.db.history import Entry, VersionName
from shared.wire.blobs import Blob
from shared.wire.errors import GeoblobError
from shared.wire.events import Kind
from shared.wire.keys import check_any_key
from shared.wire.locks import Lock
from shared.wire.replication import BATCH_COUNT
from shared.wire.versions import VersionedBlob


class Deleted(NamedTuple):
    blob_count: int
    markers: dict[str, VersionedBlob]


async def delete_batch(
    site: Primary,
    type: str,
    keys: Sequence[str],
    by: str,
    check: Callable[[StoredBlob], None] = always,
    *,
    as_in_s3: bool = False,
    must_exist: bool = False,
) -> Deleted:
    """Delete the blobs of these keys. In S3, a key without one gets a delete marker too, unless it `must_exist`."""
    await _check_names(site, type, keys)
    return await _delete(site, type, keys, by, check, as_in_s3=as_in_s3, must_exist=must_exist)


async def _check_names(site: Primary, type: str, keys: Sequence[str]) -> None:
    """Raise for an unknown type or a bad key, before anything is deleted."""
    await site.catalog.check_type(type)
    for key in keys:
        check_any_key(key)


async def _delete(
    site: Primary,
    type: str,
    keys: Sequence[str],
    by: str,
    check: Callable[[StoredBlob], None],
    *,
    as_in_s3: bool,
    must_exist: bool = False,
) -> Deleted:
    async with site.db.transaction() as connection:
        locked = await LockedKeys.lock(connection, type, keys, by)
        for holder in (holders := await locked.read_holders(StoredBlob)).values():
            check(holder)
        if must_exist and holders.keys() != {*keys}:
            raise GeoblobError("not_found", "The key has no object, so the condition of the delete does not hold.")
        markers = await locked.delete({*keys} if as_in_s3 else holders, replacing_null=as_in_s3)
    site.after_write()
    return Deleted(len(holders), markers)


async def delete_keys(
    site: Primary, type: str, keys: Sequence[str], by: str, check: Callable[[StoredBlob], None] = always
) -> int:
    """Delete the blobs of any number of keys, and return how many there were."""
    await _check_names(site, type, keys)
    batches = (keys[start : start + BATCH_COUNT] for start in range(0, len(keys), BATCH_COUNT))
    return sum([(await _delete(site, type, batch, by, check, as_in_s3=False)).blob_count for batch in batches])


async def delete_prefix(site: Primary, type: str, prefix: str, by: str) -> int:
    deleted = 0
    async for page in site.catalog.pages(Blob, type, prefix):
        deleted += await delete_keys(site, type, [blob.key for blob in page], by)
        await site.after_batch()
    return deleted


async def delete_versions(
    site: Primary, type: str, names: Sequence[VersionName], by: str, *, bypass: bool
) -> list[Entry | GeoblobError | None]:
    """Move versions to the trash, and remove markers. Where a key's newest goes, the next one becomes live.

    Returns for each name what it was, why it stays, or None if there is no such version.
    """
    await _check_names(site, type, keys := [key for key, _ in names])
    async with site.db.transaction() as connection:
        locked = await LockedKeys.lock(connection, type, keys, by)
        outcomes = [_unless_locked(entry, locked, bypass) for entry in await history.named(connection, type, names)]
        going = {entry.id: entry for entry in outcomes if isinstance(entry, Entry)}
        next_ones = await history.newest_versions(connection, type, [*{*locked.keys}], but=[*going])
        holders = await locked.read_holders(Holder, also_lock=[*going, *(entry.id for entry in next_ones)])
        last_marked = {entry.key: entry.created_at for entry in _by_age(going) if entry.is_marker}

        def is_uncovered(entry: Entry) -> bool:
            if holder := holders.get(entry.key):
                return holder.id in going
            return bool(entry.deleted_at and entry.deleted_at < last_marked.get(entry.key, entry.deleted_at))

        successors = {entry.key: entry.id for entry in next_ones if not entry.is_marker and is_uncovered(entry)}
        # A secondary would keep a blob that goes with its lock on.
        await blobs.set_locks(connection, {id: Lock() for id, entry in going.items() if entry.retains_at(locked.now)})
        replaced = {holders[key].id for key in successors if key in holders}
        await blobs.trash(connection, [*replaced], locked.now, by, replaced=True)
        await blobs.trash(connection, [*going.keys() - replaced], locked.now, by, replaced=False)
        await blobs.revive(connection, [*successors.values()], locked.now)
        were_live = going.keys() & {holder.id for holder in holders.values()}
        await locked.record(Kind.BLOB_DELETED, were_live)
        await locked.record(
            Kind.VERSION_DELETED, going.keys() if locked.type.has_versions else going.keys() - were_live
        )
        await locked.record(Kind.BLOB_RESTORED, successors.values())
    site.after_write()
    return outcomes


def _by_age(entries: dict[UUID, Entry]) -> list[Entry]:
    return sorted(entries.values(), key=lambda entry: entry.created_at)


def _unless_locked(entry: Entry | None, locked: LockedKeys, bypass: bool) -> Entry | GeoblobError | None:
    try:
        if entry:
            require_unlocked(entry, locked.now, bypass=bypass)
    except GeoblobError as refusal:
        return refusal
    return entry
