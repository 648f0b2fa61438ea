"""Taking back blobs that the primary forgot when its database was restored."""

from collections.abc import AsyncIterable, Mapping, Sequence
from uuid import UUID

from primary_service.db import admin, blobs
from primary_service.db.tables import SCHEMA
from primary_service.replication.offers import receive
from primary_service.site import Primary
from shared.db.columns import among
from shared.store.base import Draft, Drafts
from shared.wire.recovery import Returned
from shared.wire.replication import Offer

_IDENTITY = ("type", "key", "size", "sha256")


async def take(site: Primary, body: AsyncIterable[bytes], by: str) -> Returned:
    result = Returned()
    async with site.store.drafts() as drafts:
        received = await receive(site, drafts, body)
        files = {offer.id: draft for offer, draft in received}
        # Of two for one key, the newer gets it.
        offers = sorted((offer for offer, _ in received), key=lambda offer: offer.created_at, reverse=True)
        for type in {offer.type for offer in offers}:
            await admin.ensure_type(site.db, type)
            await _commit(site, drafts, [offer for offer in offers if offer.type == type], files, by, result)
    site.after_write()
    site.after_rescue()
    return result


async def _commit(
    site: Primary, drafts: Drafts, offers: Sequence[Offer], files: Mapping[UUID, Draft], by: str, result: Returned
) -> None:
    type, keys, ids = offers[0].type, [offer.key for offer in offers], [offer.id for offer in offers]
    rows = SCHEMA.select_columns("id", "file_name", "revision", "deleted_at", *_IDENTITY)
    async with site.db.transaction() as connection:
        now = await blobs.lock_keys(connection, type, keys)
        taken = set(await blobs.holders(connection, type, keys, also_lock=ids))
        known = {row.id: row for row in await connection.execute(rows.where(among(SCHEMA.blobs.c.id, ids)))}

        returning: list[Offer] = []
        live: list[UUID] = []
        trashed: list[UUID] = []
        for offer in offers:
            row = known.get(offer.id)
            if row and any(getattr(row, name) != getattr(offer, name) for name in _IDENTITY):
                continue
            if row and (not row.deleted_at or row.revision > offer.revision):
                # The primary has the last word already, and the feed carries it.
                result.live_count += not row.deleted_at
                result.trashed_count += bool(row.deleted_at)
                continue
            returning.append(offer)
            (trashed if offer.key in taken else live).append(offer.id)
            taken.add(offer.key)
        if not returning:
            return

        await blobs.add(connection, [offer for offer in returning if offer.id not in known], deleted_at=now)
        await blobs.outrank(connection, returning)
        await blobs.revive(connection, live, now)
        await blobs.bury(connection, trashed, now, by, replaced=True)
        await site.verification.fire_on(connection, "replace", [*live, *trashed])
        named = await connection.execute(rows.where(among(SCHEMA.blobs.c.id, [*live, *trashed])))
        placing = drafts.place({row.file_name: files[row.id] for row in named})
        for failure in (await site.db.during(connection, placing)).values():
            raise failure
    set_aside = set(trashed)
    result.live_count += len(live)
    result.trashed_count += len(trashed)
    result.trashed += [offer for offer in returning if offer.id in set_aside]
