"""Changing the modification time or the attributes of blobs whose bytes stay."""

from collections.abc import Iterable
from typing import Any

from primary_service.db import blobs
from primary_service.site import Primary
from shared.wire.touch import NewTime


async def touch(site: Primary, type: str, times: Iterable[NewTime]) -> set[str]:
    """Give each key's blob its new time, if it has that SHA-256 and a good copy. Returns the keys that took it."""
    if not (wanted := {each.key: each for each in times}):
        return set()
    async with site.db.transaction() as connection:
        now = await blobs.lock_keys(connection, type, wanted)
        changed = [
            holder.model_copy(update={"modified_at": wanted[key].modified_at})
            for key, holder in (await blobs.holders(connection, type, list(wanted))).items()
            if holder.sha256 == wanted[key].sha256 and holder.readable and not holder.suspect
        ]
        await blobs.redescribe(connection, changed, now)
    site.after_write()
    return {blob.key for blob in changed}


async def change_attributes(site: Primary, type: str, key: str, **changes: Any) -> bool:
    """Set these attributes of the key's blob. False if it has none."""
    async with site.db.transaction() as connection:
        await blobs.lock_keys(connection, type, [key])
        if holder := (await blobs.holders(connection, type, [key])).get(key):
            await blobs.set_attributes(connection, holder.id, holder.attributes | changes)
    site.after_write()
    return holder is not None
