"""Receiving the copies that a secondary uploads."""

from collections.abc import AsyncIterable

from primary_service.blobs.batch import WriteBatch
from primary_service.blobs.upload import Upload
from primary_service.site import Primary
from shared.db.blob_rows import EXPECTED, HELD
from shared.db.catalog import StoredBlob
from shared.store.drafts import Draft, Target
from shared.streams import read_all
from shared.wire.errors import GeoblobError
from shared.wire.frames import decode_offers
from shared.wire.replication import BATCH_COUNT, SMALL_BLOB, Offer


async def receive(site: Primary, batch: WriteBatch, body: AsyncIterable[bytes]) -> list[tuple[Offer, Draft]]:
    """Put the offers into the batch, and return those whose bytes match their own checksum, one for each id."""
    offers: list[Offer] = []
    try:
        async for offer, content in decode_offers(body):
            if len(offers) == BATCH_COUNT or offer.size > site.settings.max_blob_size:
                raise GeoblobError("too_large", "The batch has too many blobs, or one that is over the limit.")
            # Offers may share a key, so each goes by its place in the body.
            upload = Upload(str(len(offers)), size=offer.size, digests={"sha256": offer.sha256})
            offers.append(offer)
            if offer.size > SMALL_BLOB:
                await batch.put(upload, content, await _own_name(site, offer))
            else:
                await batch.put(upload, await read_all(content))
    except (ValueError, EOFError):
        raise GeoblobError("bad_request", "The body is not a batch of copies.") from None
    received = [(offers[int(upload.key)], draft) for upload, draft in await batch.take()]
    return list({offer.id: (offer, draft) for offer, draft in received}.values())


async def _own_name(site: Primary, offer: Offer) -> Target | None:
    """A known blob's own name, with its recorded checksum. Writing straight there spares S3 a second copy."""
    known = await site.catalog.by_ids(StoredBlob, [offer.id], EXPECTED, HELD)
    return next((Target(blob.file_name, blob.size, blob.sha256) for blob in known if blob.sha256 == offer.sha256), None)
