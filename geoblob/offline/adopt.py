"""Taking a folder on this machine into a site's store, a batch at a time."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from pydantic import Field

import primary_service.blobs.adopt as as_primary
import secondary_service.sync.adopt as as_secondary
from geoblob.client.excludes import excluded_by
from geoblob.client.transfer import Progress, Transfer, TransferReport
from geoblob.host.database import existing_site
from primary_service.site import Primary
from secondary_service.site import Secondary
from shared.files import LocalFile
from shared.intake import Adopted, Intake, Targets, Way
from shared.settings import Settings
from shared.site import Site
from shared.store.contract import FileError
from shared.streams import bounded
from shared.upkeep.marker import checkpoint
from shared.walk import Walk
from shared.wire.errors import GeoblobError
from shared.wire.files import Kind
from shared.wire.keys import check_prefix
from shared.wire.replication import BATCH_BYTES, BATCH_COUNT


class AdoptReport(TransferReport):
    unmatched: int = Field(default=0, description="On a secondary, files that are no blob of its. They stay.")


def adopt(
    settings: Settings,
    source: Path,
    type: str,
    prefix: str,
    way: Way,
    progress: Progress,
    archive: bool = False,
    exclude: Sequence[str] = (),
) -> AdoptReport:
    transfer = Transfer(progress)
    report = transfer.report = AdoptReport()
    prefix = check_prefix(prefix)
    walk = Walk(str(source), prefix, transfer.failed, archive, excluded_by(exclude, prefix), transfer.left_out)
    walk.is_moving = way == Way.MOVE
    files = walk.everything()

    async def run(site: Site) -> None:
        async with site.attached():
            await site.store.check()
            adopt_batch = await _adopter_of(site)
            await site.catalog.check_type(type)
            intake = Intake(site.store, way, archive, transfer.failed, transfer.moved)
            await checkpoint(site)
            for batch in bounded(files, lambda file: file.size, BATCH_BYTES, BATCH_COUNT):
                for file in batch:
                    transfer.found(file.size)
                stored, unchanged, unmatched, retimed = await adopt_batch(type, batch, intake)
                transfer.copied(len(stored), sum(file.size for file in stored))
                transfer.unchanged(unchanged, retimed=retimed)
                report.unmatched += unmatched
                if way == Way.MOVE:
                    await _remove_sources(site, stored, intake)
            await checkpoint(site)  # so that a database restored from before this is found out

    with existing_site(settings) as site:
        _refuse_own_folder(source, site.settings)
        _refuse_other_user(site.settings.store_place)
        try:
            asyncio.run(run(site))
        except FileError as error:
            raise error.as_problem() from None
    return report


async def _adopter_of(site: Site) -> Callable[[str, Sequence[LocalFile], Intake], Awaitable[Adopted]]:
    if isinstance(site, Primary):
        return partial(as_primary.adopt, site)
    assert isinstance(site, Secondary)
    await as_secondary.await_feed(site)
    return partial(as_secondary.adopt, site)


async def _remove_sources(site: Site, stored: Targets, intake: Intake) -> None:
    """Remove the files that are committed, have not changed since and, if they were copied, read back right."""
    stored = {file: target for file, target in stored.items() if file.info.kind != Kind.FOLDER}
    copied = [file for file in stored if file not in intake.linked]
    readings = dict(zip(copied, await site.store.checksums([stored[file].name for file in copied]), strict=True))
    for file, target in stored.items():
        try:
            if readings.get(file, target.sha256) != target.sha256:
                intake.failed(file.path, "Its copy does not read back right, so it stays. Check the store.")
            elif not file.is_as_found(os.stat(file.path, follow_symlinks=file.content is None)):
                intake.failed(file.path, "It changed after it was read, so it stays.")
            else:
                _unlink(file.path, keep_time=intake.archive)
        except OSError as error:
            intake.failed(file.path, f"It is in the store, but cannot be removed here: {error.strerror}.")


def _unlink(path: str, *, keep_time: bool) -> None:
    """Remove a file. With `keep_time` its folder keeps its time, or a second run would record the new one."""
    before = os.stat(folder := os.path.dirname(path) or ".")
    os.unlink(path)
    if keep_time:
        with suppress(PermissionError):
            os.utime(folder, ns=(before.st_atime_ns, before.st_mtime_ns))


def _refuse_own_folder(source: Path, settings: Settings) -> None:
    if settings.dir.exists() and source.samefile(settings.dir):
        raise GeoblobError("invalid_setting", f"{source} overlaps the site's own folder. Name a folder beside it.")


def _refuse_other_user(store: Path | str) -> None:
    """Refuse root in another user's store, where it would make folders that the service could not write to."""
    if os.geteuid() == 0 and isinstance(store, Path) and store.exists() and (owner := store.stat().st_uid):
        raise GeoblobError("wrong_user", f"The store {store} belongs to the user {owner}. Run this as that user.")
