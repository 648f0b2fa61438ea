"""A site's part in a reverify of all sites."""

import asyncio

from shared.db import events
from shared.db.requests import Redo
from shared.evidence.parts import Part
from shared.upkeep import redo
from shared.wire.certainty import is_rereading, outage_of
from shared.wire.errors import GeoblobError
from shared.wire.events import Kind

_LOOK_EVERY = 0.25


async def reverify(part: Part) -> None:
    site, report = part.site, part.report
    while True:
        if not report.is_queued:
            await _queue(part)
        status = await site.status()
        report.remaining_count = sum(type.rechecking_count for type in status.types.values())
        report.trouble = problem.message if (problem := outage_of(status)) else None
        if report.is_queued and not is_rereading(status, report.began_at):
            report.damaged_count = await events.count_own(site.db, Kind.BLOB_DAMAGED, report.began_at)
            return
        await asyncio.sleep(_LOOK_EVERY)


async def _queue(part: Part) -> None:
    """Record the request, or see how far it has got."""
    site, report, request = part.site, part.report, part.order.reverify
    assert request
    try:
        if report.request_id is None:
            queued = await redo.submit(site, Redo.REVERIFY, request)
        else:
            queued = await redo.progress_of(site, report.request_id)
    except GeoblobError as error:
        # The request is forgotten; the site cannot tell yet whether the type exists; or it has been removed.
        if error.code not in ("not_found", "blob_unavailable", "unknown_type"):
            raise
        report.request_id, report.is_queued = None, error.code == "unknown_type"
    else:
        report.request_id, report.count, report.is_queued = queued.id, queued.count, queued.done
