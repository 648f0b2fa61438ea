"""Taking back blobs that the primary forgot when its database was restored."""

from collections.abc import AsyncIterable, Mapping, Sequence
from datetime import UTC, datetime
from uuid import UUID

from sqlalchemy import select

from primary_service.blobs.batch import write_batch
from primary_service.db import blobs, type_changes
from primary_service.db.keys import LockedKeys
from primary_service.replication.offers import receive
from primary_service.site import Primary
from shared.db import events, tables
from shared.db.blob_rows import select_columns
from shared.db.catalog import StoredBlob
from shared.db.columns import among
from shared.db.engine import AnyRow
from shared.store.drafts import Draft, Drafts
from shared.wire.admin import Protection
from shared.wire.events import Kind
from shared.wire.lfs import LOCKS
from shared.wire.locks import Lock
from shared.wire.recovery import Returned
from shared.wire.replication import Offer
from shared.work.copies import still_named
from shared.work.moves import Outcome
from shared.work.sync import sync

_IDENTITY = ("type", "key", "size", "sha256")


async def take(site: Primary, body: AsyncIterable[bytes], by: str) -> Returned:
    result = Returned()
    async with write_batch(site) as batch:
        received = await receive(site, batch, body)
        await site.refuse_if_fenced()
        files = {offer.id: draft for offer, draft in received}
        # Of two for one key, the newer gets it.
        offers = sorted((offer for offer, _ in received), key=lambda offer: offer.created_at, reverse=True)
        for type, protection in {offer.type: offer.protection for offer in offers}.items():
            if await _ensure_type(site, type, protection or Protection(), by):
                result.added_types.append(type)
            await _commit(site, batch.drafts, [offer for offer in offers if offer.type == type], files, by, result)
    site.after_write()
    site.after_rescue()
    return result


async def _ensure_type(site: Primary, name: str, protection: Protection, by: str) -> bool:
    """Make the type if this site has forgotten or removed it. True if it is new."""
    if await site.db.fetch(select(tables.types.c.name).where(tables.types.c.name == name, ~tables.types.c.removed)):
        return False
    async with site.administering() as connection:
        if is_new := await type_changes.remake_type(connection, name, protection):
            await events.record(connection, Kind.TYPE_ADDED, by, name, **protection.model_dump(exclude_defaults=True))
    return is_new


async def _commit(
    site: Primary, drafts: Drafts, offers: Sequence[Offer], files: Mapping[UUID, Draft], by: str, result: Returned
) -> None:
    type, keys, ids = offers[0].type, [offer.key for offer in offers], [offer.id for offer in offers]
    columns = select_columns("id", "file_name", "revision", "deleted_at", "is_version", *Lock.model_fields, *_IDENTITY)
    rows = columns.where(among(tables.blobs.c.id, ids))
    known = {row.id: row for row in await site.db.fetch(rows)}
    news = [offer.id for offer in offers if _is_news(offer, known.get(offer.id))]
    names = {id: known[id].file_name if id in known else str(id) for id in news}
    for failure in (await drafts.place({name: files[id] for id, name in names.items()})).values():
        raise failure

    async with site.db.transaction() as connection:
        locked = await LockedKeys.lock(connection, type, keys, by)
        holders = await locked.read_holders(StoredBlob, also_lock=ids)
        placed = await still_named(connection, drafts, names)
        known = {row.id: row for row in await connection.execute(rows)}
        returning, locks = [], {}
        for offer in offers:
            row = known.get(offer.id)
            if offer.id in placed and _is_news(offer, row):
                returning.append(offer)
            elif row and _is_the_same(offer, row) and not _is_news(offer, row):  # the feed carries the last word
                result.live_count += not row.deleted_at
                result.version_count += row.is_version
                result.trashed_count += _is_tombstone(row)
                if offer.holds_at(locked.now) and not _is_tombstone(row):
                    locks[offer.id] = Lock(**row._mapping).with_lock(offer, locked.now)
        await blobs.set_locks(connection, locks)
        if returning:
            await blobs.add_deleted(connection, [offer for offer in returning if offer.id not in known], locked.now)
            await blobs.outrank(connection, returning, locked.now)
            await _settle(locked, holders, returning, result)
            await sync.fire(connection, "adopt", [Outcome(offer.id, offer.sha256) for offer in returning])
        locks |= {offer.id: Lock(**vars(offer)) for offer in returning if offer.holds_at(locked.now)}
        changed = [id for id, lock in locks.items() if id in known and lock != Lock(**known[id]._mapping)]
        await locked.record(Kind.BLOB_LOCKED, changed)


async def _settle(
    locked: LockedKeys, holders: Mapping[str, StoredBlob], offers: Sequence[Offer], result: Returned
) -> None:
    """Make each live if it was and its key is free. Else it becomes a version if anything protects it, or trash."""
    connection, now, by = locked.connection, locked.now, locked.by
    live: dict[str, UUID] = {}
    versions, trashed = [], []
    checksums = {key: holder.sha256 for key, holder in holders.items()}
    outdated = await _outdated_file_locks(locked, offers)
    for offer in offers:
        if not (offer.is_version or offer.key in checksums or offer.id in outdated):
            live[offer.key], checksums[offer.key] = offer.id, offer.sha256
        elif offer.is_version or locked.stays_as_version(offer):
            versions.append(offer)
        else:
            trashed.append(offer)
    await locked.revive(live)
    for replaced in (True, False):
        ids = [offer.id for offer in versions if (offer.key in checksums) == replaced]
        await blobs.keep_as_versions(connection, ids, now, by, replaced=replaced, named=True)
        ids = [offer.id for offer in trashed if (offer.key in checksums) == replaced]
        await blobs.trash(connection, ids, now, by, replaced=replaced)
    result.live_count += len(live)
    result.version_count += len(versions)
    result.trashed_count += len(trashed)
    result.trashed += trashed
    result.displaced += (displaced := [offer for offer in versions if not offer.is_version])
    result.same_bytes += [offer.id for offer in (*trashed, *displaced) if checksums.get(offer.key) == offer.sha256]


async def _outdated_file_locks(locked: LockedKeys, offers: Sequence[Offer]) -> set[UUID]:
    """The locks of Git LFS among the offers whose file has since been locked and released here."""
    if locked.type.name != LOCKS or not offers:
        return set()
    row = tables.blobs.c
    released = select(row.key, row.created_at).where(
        row.type == LOCKS,
        among(row.key, locked.keys),
        row.deleted_at > min(offer.created_at for offer in offers),
        ~among(row.id, [offer.id for offer in offers]),
    )
    last_taken: dict[str, datetime] = dict(sorted((await locked.connection.execute(released)).tuples()))
    return {offer.id for offer in offers if last_taken.get(offer.key, offer.created_at) > offer.created_at}


def _is_news(offer: Offer, row: AnyRow | None) -> bool:
    """Whether the primary has forgotten the blob, or has only a tombstone that is not later or that broke its lock."""
    if not row:
        return True
    outranks = row.revision <= offer.revision or offer.holds_at(datetime.now(UTC))
    return _is_the_same(offer, row) and _is_tombstone(row) and outranks


def _is_tombstone(row: AnyRow) -> bool:
    return bool(row.deleted_at) and not row.is_version


def _is_the_same(offer: Offer, row: AnyRow) -> bool:
    return all(getattr(row, name) == getattr(offer, name) for name in _IDENTITY)
