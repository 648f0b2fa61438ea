"""Taking files that are already on this machine in place of downloads."""

import asyncio
import time
from collections.abc import Sequence

from secondary_service.db import identity
from secondary_service.site import Secondary
from shared.db.blob_rows import EXPECTED
from shared.files import LocalFile
from shared.intake import Adopted, Intake
from shared.store.drafts import Target, drafts_in
from shared.wire.blobs import SyncState
from shared.wire.errors import GeoblobError
from shared.work.copies import replace_copies

_STALLED_AFTER = 5


async def await_feed(site: Secondary) -> None:
    """Wait while the site reads the feed: files can be matched only with blobs that it knows."""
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
    """Take those of a batch that have the key, the size and the checksum of a blob that this site wants."""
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

    async with drafts_in(site.store) as drafts:
        taken = await intake.take(drafts, targets)
        good = {blobs[file.key].id: file for file, draft in taken.items() if draft.sha256 == targets[file].sha256}
        placed, refused = await replace_copies(
            site.db, drafts, {id: taken[file] for id, file in good.items()}, EXPECTED
        )

    for id, error in refused.items():
        intake.failed(good[id].path, error.as_problem().detail)
    stored = {good[id]: targets[good[id]]._replace(name=name) for id, name in placed.items()}
    return Adopted(stored, unchanged, unmatched + len(taken) - len(placed) - len(refused))
