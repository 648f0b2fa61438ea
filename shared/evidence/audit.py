"""A site's part in an audit: catch up, tally its own verified copies, and name what differs."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from uuid import UUID

from shared.db import manifest, requests
from shared.evidence.comparing import compare_records
from shared.evidence.parts import Part
from shared.evidence.tally import Tallier
from shared.wire.certainty import outage_of
from shared.wire.errors import GeoblobError
from shared.wire.orders import MOST_OVERTAKEN
from shared.wire.status import SecondaryStatus

_LOSSES_OF_THE_PRIMARY = ("stranded", "lock_overridden")


async def audit(part: Part) -> None:
    report = part.report
    try:
        if report.overtaken is None:
            await _catch_up(part)
            report.overtaken = await _overtaken(part)
        await part.until(lambda order: order.audit and order.audit.left_out is not None)
        if report.tallies is None:
            await _tally(part)
        await part.until(lambda order: order.expected is not None)
        await compare_records(part)
        if isinstance(status := await part.site.status(), SecondaryStatus):
            report.problems = [problem for problem in status.problems if problem.code in _LOSSES_OF_THE_PRIMARY]
    except GeoblobError as error:
        if error.code in ("database_unavailable", "primary_unreachable"):  # it goes on when they are back
            raise
        report.trouble = error.detail


async def _catch_up(part: Part) -> None:
    """Wait until the site knows every change that the audit covers, and has done what it can about each."""
    site, task = part.site, part.task

    async def is_uninformed() -> bool:
        async with site.db.autocommit() as connection:
            is_distrusting = await requests.is_distrusting(connection)
        return is_distrusting or not await site.has_caught_up_with(task.position)

    await site.store.check()
    if not await _wait_out(part, is_uninformed):
        cause = f" {problem.message}" if (problem := outage_of(await site.status())) else ""
        raise GeoblobError("not_ready", f"It has not caught up with the primary's changes.{cause}")
    await _wait_for_copies(part)


async def _wait_for_copies(part: Part) -> bool:
    """Wait for the downloads and verdicts that are under way. False if they get nowhere."""
    if isinstance(status := await part.site.status(), SecondaryStatus) and status.paused:
        return False
    return await _wait_out(part, lambda: manifest.first_on_its_way(part.site.db, part.task))


async def _wait_out(part: Part, obstacle: Callable[[], Awaitable[object]]) -> bool:
    """True once there is no obstacle. False if the same one stays, and the site gets no further either."""
    last: object = None
    moved_at = started = time.monotonic()
    while True:
        asked = time.monotonic()
        if not (found := await obstacle()):
            return True
        status = await part.site.status()
        downloaded = status.downloaded_bytes if isinstance(status, SecondaryStatus) else 0
        state = (found, downloaded, min(status.position, part.task.position), await requests.progress(part.site.db))
        if state != last or (not part.site.problems.current() and await manifest.is_at_work(part.site.db, part.task)):
            last, moved_at = state, time.monotonic()
        elif time.monotonic() > moved_at + part.site.settings.silence_timeout:
            return False
        await asyncio.sleep(min((asked - started) / 10, 1) + 3 * (time.monotonic() - asked))


async def _overtaken(part: Part) -> dict[UUID, str]:
    """The blobs that writers have replaced or deleted before this site could copy them. Every site leaves them out."""
    found, task, reach = {}, part.task, part.reach
    for type in task.types:
        async with aclosing(manifest.overtaken(part.site.db, task, type)) as copies:
            async for copy in copies:
                if reach.has(type, copy.key):
                    found[copy.id] = f"{type}/{copy.key}"
                if len(found) == MOST_OVERTAKEN:  # the rest count as differences
                    return found
    return found


async def _tally(part: Part) -> None:
    site, task = part.site, part.task
    tallier, is_worth_waiting = Tallier(part), not await manifest.first_on_its_way(site.db, task)
    for type in task.types:
        after: str | None = ""
        while after is not None:
            copies, last = await manifest.batch_after(site.db, task, type, after)
            # A restore or a resync may have taken a verdict away just now.
            if is_worth_waiting and any(copy.is_on_its_way for copy in copies if not copy.verified_at):
                is_worth_waiting = await _wait_for_copies(part)
                copies, last = await manifest.batch_after(site.db, task, type, after)
            await tallier.add(type, copies)
            after = last
    await site.store.check()
    tallier.finish()
