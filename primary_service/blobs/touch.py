"""Changing the modification time or the attributes of blobs whose bytes stay."""

from collections.abc import Iterable
from typing import Any

from primary_service.db import blobs
from primary_service.site import Primary
from shared.db import history
from shared.db.catalog import StoredBlob
from shared.db.history import Entry, VersionName
from shared.wire.touch import NewTime
from shared.work.moves import lock_rows


async def touch(site: Primary, type: str, times: Iterable[NewTime]) -> set[str]:
    """Give each key's blob its new time, if it has that SHA-256 and a good copy. Returns the keys that took it."""
    if not (wanted := {each.key: each for each in times}):
        return set()
    async with site.db.transaction() as connection:
        now = await blobs.lock_keys(connection, type, wanted)
        changed = [
            holder.model_copy(update={"modified_at": wanted[key].modified_at})
            for key, holder in (await blobs.holders(connection, StoredBlob, type, list(wanted))).items()
            if holder.sha256 == wanted[key].sha256 and holder.readable and not holder.suspect
        ]
        await blobs.redescribe(connection, changed, now)
    site.after_write()
    return {blob.key for blob in changed}


async def change_attributes(site: Primary, type: str, name: VersionName, **changes: Any) -> Entry | None:
    """Set these attributes of a version, and return it. None if there is no such blob."""
    async with site.db.transaction() as connection:
        await blobs.lock_keys(connection, type, name[:1])
        [entry] = await history.named(connection, type, [name])
        if not entry or entry.is_marker:
            return None
        await lock_rows(connection, [entry.id])
        await blobs.set_attributes(connection, entry.id, entry.attributes | changes)
    site.after_write()
    return entry
