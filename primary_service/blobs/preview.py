"""Saying what a delete would do."""

from primary_service.blobs.locking import may_bypass, require_unlocked
from primary_service.db.keys import LockedKeys
from primary_service.site import Primary
from shared.db import history
from shared.db.folders import usage_of
from shared.db.key_walk import KeyRange, walk_keys
from shared.wire.access import Grant
from shared.wire.blobs import MOST_NAMED, Blob
from shared.wire.copying import DeletePreview, DeletePreviewRequest
from shared.wire.folders import folder_named
from shared.wire.keys import check_any_key, check_prefix


async def preview_delete(site: Primary, request: DeletePreviewRequest, by: Grant) -> DeletePreview:
    """The blobs that would go. It raises what the delete would, for a fence or a version's lock."""
    await site.refuse_if_fenced()
    await site.catalog.check_type(request.type)
    if request.key is not None:
        blob = await _blob_of(site, request, check_any_key(request.key), by)
        return DeletePreview(count=1, bytes=blob.size, keys=[blob.key]) if blob else DeletePreview(count=0)
    prefix = check_prefix(request.name)
    usage = await usage_of(site.catalog, request.type, prefix, 0)
    keys = [prefix] if prefix and await site.catalog.live(Blob, request.type, prefix) else []
    inside = await walk_keys(site.db, request.type, KeyRange(folder_named(prefix)), MOST_NAMED - len(keys))
    return DeletePreview(count=usage.count, bytes=usage.bytes, keys=[*keys, *(blob.key for blob in inside)])


async def _blob_of(site: Primary, request: DeletePreviewRequest, key: str, by: Grant) -> Blob | None:
    if not request.version:
        return await site.catalog.live(Blob, request.type, key)
    async with site.db.transaction() as connection:
        locked = await LockedKeys.lock(connection, request.type, [key], by.name)
        [entry] = await history.named(connection, request.type, [(key, request.version)])
    if not entry:
        raise history.no_such_version(request.type, key, request.version)
    require_unlocked(entry, locked.now, bypass=may_bypass(by, request.bypass_governance))
    return entry
