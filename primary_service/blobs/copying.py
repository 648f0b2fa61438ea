"""Copying a batch of blobs to new keys, and deleting the originals of a move. No bytes travel."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from primary_service.blobs.batch import WriteBatch, write_batch
from primary_service.blobs.ids import new_target
from primary_service.blobs.upload import Description, Upload, Written
from primary_service.db.keys import LockedKeys
from primary_service.site import Primary
from shared.db.blob_rows import LIVE, READABLE, select_columns
from shared.db.catalog import StoredBlob
from shared.db.columns import with_ids
from shared.db.tables import blobs, states
from shared.reading import chunks_of
from shared.store.drafts import Draft
from shared.tasks import concurrently
from shared.wire.errors import GeoblobError

_SHARES_AT_ONCE = 16


class Copy(NamedTuple):
    source: StoredBlob
    upload: Upload


async def write_copies(site: Primary, type: str, copies: Sequence[Copy], by: str) -> dict[str, Written | GeoblobError]:
    """Commit the copies in one transaction, and return what became of each, by its new key."""
    async with write_batch(site) as batch:
        shared = await concurrently(lambda copy: _share(batch, copy), copies, _SHARES_AT_ONCE)
        unreadable = {}
        for source, upload in (copy for copy, is_shared in zip(copies, shared, strict=True) if not is_shared):
            try:
                await batch.put(upload, chunks_of(site, source))
            except GeoblobError as error:
                if error.code != "blob_unavailable":
                    raise
                unreadable[upload.key] = error
        return await batch.commit(type, by) | unreadable


async def _share(batch: WriteBatch, copy: Copy) -> bool:
    """Add a draft that shares the source's file. False if the store cannot, so that the bytes must be written."""
    source = copy.source
    draft = await batch.drafts.share(new_target(source.size), Draft(source.file_name, source.size, source.sha256))
    if draft:
        batch.add(copy.upload, draft)
    return bool(draft)


async def delete_originals(
    site: Primary, type: str, moved: Sequence[tuple[StoredBlob, Written]], by: str
) -> Mapping[str, GeoblobError]:
    """Delete each blob that is still as it was copied, while its copy is live and sound. Returns why the others stay.

    The copies' rows are locked too. Otherwise two opposite moves of the same bytes could each delete the other's copy.
    """
    copy_ids = [written.blob.id for _, written in moved]
    sound = select_columns("id").where(with_ids(blobs, copy_ids, LIVE, READABLE, ~states.c.suspect))
    async with site.db.transaction() as connection:
        locked = await LockedKeys.lock(connection, type, [source.key for source, _ in moved], by)
        holders = await locked.read_holders(StoredBlob, also_lock=copy_ids)
        sound_ids = {*await connection.scalars(sound)}
        staying = {}
        for source, written in moved:
            if (holder := holders.get(source.key)) and not _is_as_copied(holder, source):
                staying[source.key] = _stays(source, "it was written again meanwhile")
            elif holder and written.blob.id not in sound_ids:
                staying[source.key] = _stays(source, "its copy has since been replaced, deleted or found damaged")
        await locked.delete(holders.keys() - staying.keys())
    site.after_write()
    return staying


def _is_as_copied(holder: StoredBlob, source: StoredBlob) -> bool:
    """Whether the key still has the blob that was copied. The same id may have got a new description since."""
    return all(getattr(holder, name) == getattr(source, name) for name in ("id", *Description._fields))


def _stays(source: StoredBlob, reason: str) -> GeoblobError:
    return GeoblobError("precondition_failed", f"{source.type}/{source.key} was copied, but stays: {reason}.")
