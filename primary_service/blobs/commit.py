"""Making drafts blobs: the files first, and then one transaction for the rows."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from uuid import UUID

from primary_service.blobs.locking import first_lock
from primary_service.blobs.upload import MayNotOverwrite, Upload, UploadGone, Written
from primary_service.db import blobs, identity
from primary_service.db.keys import LockedKeys
from primary_service.site import Primary
from shared.db.blob_rows import HELD
from shared.db.catalog import StoredBlob
from shared.db.uploads import drop as drop_upload
from shared.store.drafts import Draft, Drafts
from shared.wire.errors import GeoblobError
from shared.wire.versions import VersionedBlob
from shared.work.copies import replace_copies

_NEW_TO_0_1_0 = {"file", "source_etag"}  # S3's own attributes are expected from when a token gets keys


async def commit(
    site: Primary, drafts: Drafts, type: str, uploads: Sequence[tuple[Upload, Draft]], by: str
) -> dict[str, Written | GeoblobError]:
    """Make each upload its key's blob, and return the results by key. If this raises, none is acknowledged."""
    await drafts.stage([draft for _, draft in uploads])
    keys = [upload.key for upload, _ in uploads]
    async with site.db.transaction() as connection:
        locked = await LockedKeys.lock(connection, type, keys, by)
        now, copies_wanted, holders = locked.now, locked.type.wait_for_copies, await locked.read_holders(StoredBlob)
        results: dict[str, Written | GeoblobError] = {}
        new, redescribed = [], []
        rewritten = {}
        for upload, draft in uploads:
            holder, description = holders.get(key := upload.key), upload.description._asdict()
            try:
                lock = first_lock(upload.lock, locked.type, now)
                is_repeat = _check(upload, draft, holder, now)
            except GeoblobError as refusal:
                results[key] = refusal
                continue
            if upload.completes and not await drop_upload(connection, upload.completes):
                results[key] = UploadGone()
                continue
            if holder and is_repeat:
                results[key] = Written(holder, False, copies_wanted)
                if not holder.is_sound:
                    rewritten[holder.id] = draft
                continue
            if holder and holder.sha256 == draft.sha256 and _keeps_its_id(holder, upload, locked):
                # The same bytes still replace the file, which heals damage that nobody has seen.
                blob: VersionedBlob = holder.model_copy(update=description)
                if not (draft.is_shared and holder.readable):
                    rewritten[holder.id] = draft
                redescribed.append(blob)
            else:
                content = {"id": draft.name, "size": draft.size, "sha256": draft.sha256, **description}
                content |= {"versioned": locked.type.versioning, **vars(lock)}
                blob = VersionedBlob(type=type, key=key, created_at=now, created_by=by, **content)
                new.append((blob, draft))
            results[key] = Written(blob, holder is None, copies_wanted)

        await locked.make_room({blob.key for blob, _ in new}, {each.key for each, _ in uploads if each.replaces_null})
        if any(not _NEW_TO_0_1_0.isdisjoint(upload.description.attributes) for upload, _ in uploads):
            await identity.expect_attributes(connection)
        for is_read_back in (True, False):
            alike = [blob for blob, draft in new if draft.is_read_back == is_read_back]
            await blobs.create(connection, alike, is_read_back=is_read_back)
        await blobs.redescribe(connection, redescribed, now, by)
        drafts.keep(draft for _, draft in new)  # from here on a failure may hide a commit, so it must remove nothing
    site.after_write()
    failures = await _heal(site, drafts, rewritten) if rewritten else {}
    return results | {key: failures[holder.id] for key, holder in holders.items() if holder.id in failures}


def _check(upload: Upload, draft: Draft, holder: StoredBlob | None, now: datetime) -> bool:
    """Raise if the upload is refused. True if it may not overwrite, but only repeats what the key has already."""
    try:
        upload.check(holder)
    except MayNotOverwrite:
        if not (holder and holder.sha256 == draft.sha256):
            raise
        if not holder.fulfils(upload.lock, now):
            detail = "The key has these bytes already, but not that lock. Adding it needs the scope write."
            raise GeoblobError("forbidden", detail) from None
        return True
    return False


def _keeps_its_id(holder: StoredBlob, upload: Upload, locked: LockedKeys) -> bool:
    """Whether a key's own bytes, uploaded again, stay the same blob. A version must keep its description too."""
    if upload.completes:  # its parts go with this commit, so a retry could not make up for a failed `_heal`
        return False
    if not locked.stays_as_version(holder):
        return True
    is_the_same = all(getattr(holder, name) == value for name, value in upload.description._asdict().items())
    lacks_its_lock = locked.type.retention and not holder.retains_at(locked.now)
    return is_the_same and not upload.is_distinct and not lacks_its_lock


async def _heal(site: Primary, drafts: Drafts, copies: Mapping[UUID, Draft]) -> dict[UUID, GeoblobError]:
    """Replace the files of these blobs, and return the failures. It must not fail the uploads that are committed."""
    try:
        _, failures = await replace_copies(site.db, drafts, copies, HELD)
    except GeoblobError as error:
        return dict.fromkeys(copies, error)
    site.after_write()
    return {id: error.as_problem() for id, error in failures.items()}
