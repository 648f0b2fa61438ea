"""Receiving the copies that a secondary uploads."""

from collections.abc import AsyncIterable

from primary_service.blobs.ids import new_target
from primary_service.db.tables import SCHEMA
from primary_service.site import Primary
from shared.db.catalog import StoredBlob
from shared.store.base import Draft, Drafts, Target
from shared.store.small_files import SmallFiles
from shared.wire.errors import GeoblobError
from shared.wire.frames import decode_offers
from shared.wire.replication import BATCH_COUNT, SMALL_BLOB, Offer


async def receive(site: Primary, drafts: Drafts, body: AsyncIterable[bytes]) -> list[tuple[Offer, Draft]]:
    """The offers whose bytes match their own checksum, as durable drafts."""
    received: list[tuple[Offer, Draft]] = []
    small = SmallFiles[Offer](drafts, site.store.group_bytes, lambda offer, draft: received.append((offer, draft)))
    try:
        async for offer, content in decode_offers(body):
            if len(received) + len(small) == BATCH_COUNT or offer.size > site.settings.max_blob_size:
                raise GeoblobError("too_large", "The batch has too many blobs, or one that is over the limit.")
            if offer.size > SMALL_BLOB:
                received.append((offer, await drafts.write(await _target_for(site, offer), content)))
            else:
                await small.add(offer, new_target(), b"".join([piece async for piece in content]))
    except (ValueError, EOFError):
        raise GeoblobError("bad_request", "The body is not a batch of copies.") from None
    await small.write()
    await drafts.sync()
    return list({offer.id: (offer, draft) for offer, draft in received if draft.sha256 == offer.sha256}.values())


async def _target_for(site: Primary, offer: Offer) -> Target:
    """A known blob's own name, with its recorded checksum, spares S3 a second copy."""
    for known in await site.catalog.by_ids(StoredBlob, [offer.id], SCHEMA.expected, SCHEMA.held):
        if known.sha256 == offer.sha256:
            return Target(known.file_name, known.size, known.sha256)
    return new_target(offer.size)
