"""Counting and hashing a site's copies for an audit, and reading them again if it asks for that."""

from collections.abc import Sequence
from hashlib import sha256

from sqlalchemy import func, select

from shared.db.manifest import Copy
from shared.evidence.parts import Part
from shared.store.contract import FileError, FileMissing
from shared.streams import bounded
from shared.tasks import concurrently
from shared.wire.audits import Reason, Tally
from shared.wire.blobs import manifest_line
from shared.wire.failures import Cause
from shared.wire.replication import BATCH_BYTES, BATCH_COUNT
from shared.wire.status import Role
from shared.work.moves import Outcome
from shared.work.verification import verification

_READS_AT_ONCE = 2
_REASONS: dict[str, Reason] = {
    Cause.CHECKSUM_MISMATCH: Reason.DAMAGED,
    Cause.READ_ERROR: Reason.DAMAGED,
    Cause.FILE_MISSING: Reason.MISSING,
}


class Tallier:
    """Hashes the verified copies, and also what the records say that the site should hold: at a primary, each site."""

    def __init__(self, part: Part) -> None:
        self._part, task, report = part, part.task, part.report
        is_primary = part.site.role == Role.PRIMARY
        self._reaches = task.reaches if is_primary else {part.order.site: part.reach}
        self._others = [reach for name, reach in self._reaches.items() if name != part.order.site]
        self._tallies = {type: Tally(digest=sha256().hexdigest()) for type in task.types}
        self._verified = {type: sha256() for type in task.types}
        self._recorded = {name: {type: sha256() for type in task.types} for name in self._reaches}
        report.count = report.uncopied_count = report.difference_count = 0
        report.differences = []

    async def add(self, type: str, copies: list[Copy]) -> None:
        """Take the next blobs of a type, in order of key."""
        part, tally, all_lines = self._part, self._tallies[type], _lines_of(copies)
        for name, reach in self._reaches.items():
            within = None if reach.has_all(type) else [copy for copy in copies if reach.has(type, copy.key)]
            self._recorded[name][type].update(all_lines if within is None else _lines_of(within))
        if not any(reach.has_all(type) for reach in self._others):
            uncopied = (not any(reach.has(type, copy.key) for reach in self._others) for copy in copies)
            part.report.uncopied_count += sum(uncopied)

        own = copies if part.reach.has_all(type) else [copy for copy in copies if part.reach.has(type, copy.key)]
        good = [copy for copy in own if copy.verified_at]
        for copy in own if len(good) < len(own) else ():
            if not copy.verified_at:
                part.note(type, copy.key, *_why_unverified(copy))
        part.report.count += len(copies) - len(good) * part.task.reverify
        good = await self._read_again(type, good) if part.task.reverify else good
        self._verified[type].update(all_lines if len(good) == len(copies) else _lines_of(good))
        tally.count += len(good)
        tally.bytes += sum(copy.size for copy in good)
        tally.excluded_count += len(copies) - len(own)
        times = (tally.oldest_verified_at, *(copy.verified_at for copy in good))
        tally.oldest_verified_at = min(filter(None, times), default=None)

    def finish(self) -> None:
        report = self._part.report
        for type, tally in self._tallies.items():
            tally.digest = self._verified[type].hexdigest()
        report.tallies = self._tallies
        for name, hashes in self._recorded.items():
            report.recorded[name] = {type: hash.hexdigest() for type, hash in hashes.items()}

    async def _read_again(self, type: str, copies: list[Copy]) -> list[Copy]:
        """Return the copies that read right. The audit reads them itself, so that healing cannot hide what it finds."""
        part, site = self._part, self._part.site
        [(now,)] = await site.db.fetch(select(func.now()))

        async def read(group: Sequence[Copy]) -> list[Copy]:
            readings = dict(zip(group, await site.store.checksums([copy.file_name for copy in group]), strict=True))
            good = [copy._replace(verified_at=now) for copy in group if readings[copy] == copy.sha256]
            async with site.db.transaction() as connection:
                await verification.fire(connection, "reaffirm", [Outcome(copy.id, copy.sha256) for copy in good])
            if bad := [copy for copy in group if readings[copy] != copy.sha256]:
                for copy in bad:
                    part.note(type, copy.key, *_why_unread(readings[copy]))
                await site.suspect([copy.id for copy in bad])
            part.report.count += len(group)
            return good

        groups = [*bounded(copies, lambda copy: copy.size, BATCH_BYTES, BATCH_COUNT)]
        return [copy for good in await concurrently(read, groups, _READS_AT_ONCE) for copy in good]


def _lines_of(copies: Sequence[Copy]) -> bytes:
    return "".join([manifest_line(copy.sha256, copy.key) for copy in copies]).encode()


def _why_unverified(copy: Copy) -> tuple[Reason, str]:
    cause, _, explanation = (copy.failure or "").partition(": ")
    if not copy.is_wanted:
        return Reason.UNVERIFIED, "the site has been told to exclude it since the audit began"
    if not cause:
        return Reason.UNVERIFIED, "the site has no verified copy of it"
    return _REASONS.get(cause, Reason.UNVERIFIED), explanation


def _why_unread(reading: str | FileError) -> tuple[Reason, str]:
    if isinstance(reading, FileMissing):
        return Reason.MISSING, "the file is not in the store"
    if isinstance(reading, FileError):
        return Reason.DAMAGED, f"the file cannot be read: {reading}"
    return Reason.DAMAGED, "the stored bytes differ from the recorded checksum"
