"""Deleting blobs: their rows become tombstones, and their bytes stay in the store."""

from collections.abc import Callable, Sequence

from primary_service.blobs.upload import always
from primary_service.db import blobs
from primary_service.site import Primary
from shared.db.catalog import StoredBlob
from shared.wire.blobs import Blob
from shared.wire.keys import check_any_key
from shared.wire.replication import BATCH_COUNT


async def delete_keys(
    site: Primary, type: str, keys: Sequence[str], by: str, check: Callable[[StoredBlob], None] = always
) -> int:
    """Move the blobs of these keys to the trash, and return how many there were."""
    await site.catalog.check_type(type)
    keys = [check_any_key(key) for key in keys]
    deleted = 0
    for start in range(0, len(keys), BATCH_COUNT):
        batch = keys[start : start + BATCH_COUNT]
        async with site.db.transaction() as connection:
            now = await blobs.lock_keys(connection, type, batch)
            holders = list((await blobs.holders(connection, type, batch)).values())
            for holder in holders:
                check(holder)
            await blobs.trash(connection, [holder.id for holder in holders], now, by, replaced=False)
        site.after_write()
        deleted += len(holders)
    return deleted


async def delete_prefix(site: Primary, type: str, prefix: str, by: str) -> int:
    deleted = 0
    async for page in site.catalog.pages(Blob, type, prefix):
        deleted += await delete_keys(site, type, [blob.key for blob in page], by)
        await site.after_batch()
    return deleted
