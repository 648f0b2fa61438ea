"""Naming the keys on which a site's records differ from the primary's. It is only done where their digests do."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing

from shared.db import manifest
from shared.db.engine import Database
from shared.evidence.parts import Part
from shared.wire.audits import Reason
from shared.wire.orders import AuditTask, ManifestPage, Reach


async def manifest_page(db: Database, task: AuditTask, reach: Reach, type: str, after: str) -> ManifestPage:
    """The next blobs within a site's reach, by this site's records."""
    copies, last = await manifest.batch_after(db, task, type, after)
    checksums = {copy.key: copy.sha256 for copy in copies if reach.has(type, copy.key)}
    return ManifestPage(checksums=checksums, last_key=last)


async def compare_records(part: Part) -> None:
    for type, expected in (part.order.expected or {}).items():
        if part.report.recorded[part.order.site][type] != expected:
            await _compare(part, type)


async def _compare(part: Part, type: str) -> None:
    ours = _lines(lambda after: manifest_page(part.site.db, part.task, part.reach, type, after))
    theirs = _lines(lambda after: part.line.manifest(part.id, type, after))
    async with aclosing(ours), aclosing(theirs):
        our, their = await anext(ours, None), await anext(theirs, None)
        while our or their:
            if our and their and our[0] == their[0]:
                if our != their:
                    part.note(type, our[0], Reason.DIFFERENT, "its recorded checksum differs from the primary's")
                our, their = await anext(ours, None), await anext(theirs, None)
            elif our and not (their and their < our):
                part.note(type, our[0], Reason.EXTRA, "the primary has no such blob")
                our = await anext(ours, None)
            elif their:
                part.note(type, their[0], Reason.MISSING, "the site has no record of it")
                their = await anext(theirs, None)


async def _lines(page_after: Callable[[str], Awaitable[ManifestPage]]) -> AsyncGenerator[tuple[str, str]]:
    after: str | None = ""
    while after is not None:
        page = await page_after(after)
        for line in page.checksums.items():
            yield line
        after = page.last_key
