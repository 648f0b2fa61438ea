"""Taking files that are already on this machine in place of downloads."""

import asyncio
import time
from collections.abc import Sequence

from secondary_service.db import identity
from secondary_service.db.machine import sync
from secondary_service.db.tables import SCHEMA, registry
from secondary_service.site import Secondary
from shared.db.columns import among
from shared.files import LocalFile
from shared.store.base import Target
from shared.store.intake import Adopted, Intake
from shared.wire.blobs import SyncState
from shared.wire.errors import GeoblobError
from shared.work.moves import Outcome, lock_rows

_STALLED_AFTER = 5


async def await_feed(site: Secondary) -> None:
    """Files can be matched only with blobs that the registry has. A site that is reading the feed is waited for."""
    position, moved_at = 0, time.monotonic()
    target = None
    while True:
        known = await identity.read(site.db)
        target = known.primary_position if target is None and known.cursor else target
        if target is not None and known.position >= target:
            return
        if known.position != position:
            position, moved_at = known.position, time.monotonic()
        elif time.monotonic() - moved_at > _STALLED_AFTER:
            detail = "This site has not read its primary's list of blobs to the end. Let it run, paused, until it has."
            raise GeoblobError("primary_unreachable", detail)
        await asyncio.sleep(0.1)


async def adopt(site: Secondary, type: str, files: Sequence[LocalFile], intake: Intake) -> Adopted:
    """One batch. A file counts only if it has the key, the size and the checksum of a blob that this site wants."""
    columns = ("id", "size", "sha256", "file_name", "expected", "state")
    blobs = await site.catalog.by_keys(type, [file.key for file in files], *columns)
    targets, unchanged, unmatched = {}, 0, 0
    for file in files:
        if not (blob := blobs.get(file.key)) or not blob.expected or blob.size != file.size:
            unmatched += 1
        elif blob.state == SyncState.SYNCED and intake.skips_known_files:
            unchanged += 1
        else:
            targets[file] = Target(blob.file_name, blob.size, blob.sha256)

    async with site.store.drafts() as drafts:
        taken = await intake.take(drafts, targets)
        good = {blobs[file.key].id: file for file, draft in taken.items() if draft.sha256 == targets[file].sha256}
        await drafts.sync()
        async with site.db.transaction() as connection:
            await lock_rows(connection, registry, list(good))  # keeps deletes and the purge out
            wanted = SCHEMA.select_columns("id", "file_name").where(among(registry.c.id, list(good)), SCHEMA.expected)
            names = {row.id: row.file_name for row in await connection.execute(wanted)}
            placing = drafts.place({name: taken[good[id]] for id, name in names.items()})
            refused = await site.db.during(connection, placing)
            placed = [Outcome(id, taken[good[id]].sha256) for id, name in names.items() if name not in refused]
            adopted = await sync.fire(connection, "adopt", placed)

    for id, name in names.items():
        if name in refused:
            intake.failed(good[id].path, refused[name].as_problem().detail)
    stored = {good[id]: targets[good[id]]._replace(name=names[id]) for id in adopted}
    return Adopted(stored, unchanged, unmatched + len(taken) - len(names))
