"""A site's start, its background loops, and its end."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from shared.db import counts, events, notices, uploads
from shared.db.blob_rows import EXPECTED
from shared.db.columns import unindexed
from shared.db.tables import states
from shared.site import Site
from shared.tasks import cancel_all
from shared.upkeep import marker, purge, redo, schedule, warnings
from shared.upkeep.unknown_files import UnknownFiles, without_row
from shared.wire.errors import GeoblobError
from shared.work.loops import repeat
from shared.work.queue import Queue
from shared.work.verification import verification
from shared.work.verifier import Verifier

Loop = Coroutine[Any, Any, None]


@asynccontextmanager
async def running(
    site: Site, unknown_files: UnknownFiles, own_loops: Callable[[], Sequence[Loop]]
) -> AsyncIterator[None]:
    async with site.resources:
        await site.open()
        await marker.open_store(site)
        tasks = [asyncio.create_task(loop) for loop in (*_common_loops(site, unknown_files), *own_loops())]
        try:
            yield
        finally:
            await cancel_all(tasks)
            with suppress(GeoblobError):
                await marker.checkpoint(site)


def _common_loops(site: Site, unknown_files: UnknownFiles) -> list[Loop]:
    settings = site.settings
    queue = Queue(site.db, verification, settings.lease)
    verifier = Verifier(
        queue, site.store, site.problems, site.after_verification, work=site.to_verify, progress=site.progress
    )
    checkpoints = marker.Checkpoints(site)
    chore = partial(repeat, problems=site.problems, every=2 * settings.idle_pause)
    return [
        notices.relay(site.db, site.channels),
        verifier.run(settings.idle_pause, gap=0.05, busy_gap=0.5),
        chore(checkpoints.step, wakeup=site.progress, gap=2),
        chore(partial(redo.carry_on, site), wakeup=site.to_redo),
        chore(site.tidy, every=60 * settings.idle_pause),
        chore(partial(site.store.sweep, partial(_useless_partials, site))),
        chore(unknown_files.step),
        chore(partial(warnings.look_out, site)),
        chore(partial(counts.fold, site.db), every=60, wakeup=site.progress, gap=5),
        chore(partial(schedule.recheck_due, site), every=_a_fraction_of(settings.reverify_every)),
        chore(
            purge.Purger(site, checkpoints).step,
            every=_a_fraction_of(settings.trash_retention),
            wakeup=site.to_purge,
            gap=0.2,
        ),
        chore(partial(_expire_uploads, site), every=_a_fraction_of(settings.upload_expiry)),
        chore(
            partial(events.forget_old, site.db, settings.event_retention),
            every=_a_fraction_of(settings.event_retention),
        ),
    ]


def _a_fraction_of(period: float) -> float:
    return min(max(period / 20, 0.25), 30)


async def _expire_uploads(site: Site) -> bool:
    if expired := await uploads.expire(site.db, site.settings.upload_expiry):
        site.to_purge.wake()
    return expired


async def _useless_partials(site: Site, names: Sequence[str]) -> list[str]:
    """Those that no download will resume from."""
    return await without_row(site.db, names, unindexed(EXPECTED, states.c.verified_at.is_(None)))
