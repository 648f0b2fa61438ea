"""Changing the modification time or the attributes of blobs whose bytes stay."""

from collections.abc import Iterable
from typing import Any

from primary_service.db import blobs, identity
from primary_service.site import Primary
from shared.db import history
from shared.db.catalog import StoredBlob
from shared.db.history import Entry, VersionName
from shared.wire.files import Kind
from shared.wire.touch import NewTime
from shared.work.moves import lock_rows


async def touch(site: Primary, type: str, times: Iterable[NewTime], by: str) -> set[str]:
    """Give each key's blob its new time and mode, if it has that SHA-256 and a good copy. Returns those keys."""
    if not (wanted := {each.key: each for each in times}):
        return set()
    async with site.db.transaction() as connection:
        now = await blobs.lock_keys(connection, type, wanted)
        changed = [
            _touched(holder, wanted[key])
            for key, holder in (await blobs.holders(connection, StoredBlob, type, list(wanted))).items()
            if _is_meant(holder, wanted[key]) and holder.is_sound
        ]
        if any(blob.attributes for blob in changed):
            await identity.expect_attributes(connection)
        await blobs.redescribe(connection, changed, now, by)
    site.after_write()
    return {blob.key for blob in changed}


def _is_meant(blob: StoredBlob, new: NewTime) -> bool:
    """Whether the blob has the bytes and the kind of file that the caller names.

    A new kind takes an upload: it changes what the bytes mean, which a version or a lock must outlast.
    """
    kind = blob.attributes.get("file", {}).get("kind", Kind.FILE)
    return blob.sha256 == new.sha256 and (not new.file or new.file.kind == kind)


def _touched(blob: StoredBlob, new: NewTime) -> StoredBlob:
    attributes = blob.attributes | ({"file": new.file.stored} if new.file else {})
    return blob.model_copy(update={"modified_at": new.modified_at, "attributes": attributes})


async def change_attributes(site: Primary, type: str, name: VersionName, by: str, **changes: Any) -> Entry | None:
    """Set these attributes of a version, and return it. None if there is no such blob."""
    async with site.db.transaction() as connection:
        await blobs.lock_keys(connection, type, name[:1])
        [entry] = await history.named(connection, type, [name])
        if not entry or entry.is_marker:
            return None
        await lock_rows(connection, [entry.id])
        await blobs.set_attributes(connection, entry.id, entry.attributes | changes, by)
    site.after_write()
    return entry
