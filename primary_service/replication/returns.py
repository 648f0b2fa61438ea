"""Taking back blobs that the primary forgot when its database was restored."""

from collections.abc import AsyncIterable, Mapping, Sequence
from uuid import UUID

from primary_service.blobs.batch import write_batch
from primary_service.db import admin, blobs
from primary_service.replication.offers import receive
from primary_service.site import Primary
from shared.db import tables
from shared.db.blob_rows import select_columns
from shared.db.columns import among
from shared.db.engine import AnyRow
from shared.store.drafts import Draft, Drafts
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
        for type in {offer.type for offer in offers}:
            await admin.ensure_type(site.db, type)
            await _commit(site, batch.drafts, [offer for offer in offers if offer.type == type], files, by, result)
    site.after_write()
    site.after_rescue()
    return result


async def _commit(
    site: Primary, drafts: Drafts, offers: Sequence[Offer], files: Mapping[UUID, Draft], by: str, result: Returned
) -> None:
    type, keys, ids = offers[0].type, [offer.key for offer in offers], [offer.id for offer in offers]
    rows = select_columns("id", "file_name", "revision", "deleted_at", *_IDENTITY).where(among(tables.blobs.c.id, ids))
    known = {row.id: row for row in await site.db.fetch(rows)}
    news = [offer.id for offer in offers if _is_news(offer, known.get(offer.id))]
    names = {id: known[id].file_name if id in known else str(id) for id in news}
    for failure in (await drafts.place({name: files[id] for id, name in names.items()})).values():
        raise failure

    async with site.db.transaction() as connection:
        now = await blobs.lock_keys(connection, type, keys)
        taken = set(await blobs.holders(connection, type, keys, also_lock=ids))
        placed = await still_named(connection, drafts, names)
        known = {row.id: row for row in await connection.execute(rows)}
        live: list[Offer] = []
        trashed: list[Offer] = []
        for offer in offers:
            row = known.get(offer.id)
            if offer.id in placed and _is_news(offer, row):
                (trashed if offer.key in taken else live).append(offer)
                taken.add(offer.key)
            elif row and _is_the_same(offer, row) and not _is_news(offer, row):  # the feed carries the last word
                result.live_count += not row.deleted_at
                result.trashed_count += bool(row.deleted_at)
        if returning := [*live, *trashed]:
            await blobs.add(connection, [offer for offer in returning if offer.id not in known], deleted_at=now)
            await blobs.outrank(connection, returning)
            await blobs.revive(connection, [offer.id for offer in live], now)
            await blobs.trash(connection, [offer.id for offer in trashed], now, by, replaced=True)
            await sync.fire(connection, "adopt", [Outcome(offer.id, offer.sha256) for offer in returning])
    result.live_count += len(live)
    result.trashed_count += len(trashed)
    result.trashed += trashed


def _is_news(offer: Offer, row: AnyRow | None) -> bool:
    """Whether the primary has forgotten the blob, or has it only as a tombstone that is not later than the offer."""
    return not row or (_is_the_same(offer, row) and bool(row.deleted_at) and row.revision <= offer.revision)


def _is_the_same(offer: Offer, row: AnyRow) -> bool:
    return all(getattr(row, name) == getattr(offer, name) for name in _IDENTITY)
