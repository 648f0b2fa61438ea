"""Uploading this site's copies to the primary."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing
from datetime import UTC, datetime

from secondary_service.site import Secondary
from shared.db.catalog import StoredBlob
from shared.db.overridden import HeldLock
from shared.store.contract import FileError
from shared.streams import bounded, coalesced
from shared.wire.admin import Protection
from shared.wire.errors import GeoblobError
from shared.wire.frames import encode_offer
from shared.wire.replication import BATCH_BYTES, Offer


class Copy(StoredBlob, HeldLock):
    revision: int
    deleted_by: str | None
    gaps: list[datetime] | None

    def as_offer(self, protection: Protection | None = None) -> Offer:
        held = vars(self) | vars(self.as_held(datetime.now(UTC)))
        return Offer(**held, is_version=self.deleted_by is not None, protection=protection)


def in_batches(copies: Sequence[Copy]) -> Iterator[list[Copy]]:
    """Group the copies by size, smallest first, so that they do not wait for a huge one."""
    return bounded(sorted(copies, key=lambda copy: copy.size), lambda copy: copy.size, BATCH_BYTES)


async def good_ones(site: Secondary, copies: Sequence[Copy]) -> list[Copy]:
    """Read the copies, and return the right ones, so that a bad one cannot break off its batch. Others turn suspect."""
    readings = await site.store.checksums([copy.file_name for copy in copies])
    good = {copy.id: copy for copy, reading in zip(copies, readings, strict=True) if reading == copy.sha256}
    if bad := [copy.id for copy in copies if copy.id not in good]:
        await site.suspect(bad)
    return list(good.values())


def body_with(
    site: Secondary, copies: Sequence[Copy], protections: Mapping[str, Protection] | None = None
) -> AsyncIterator[bytes]:
    async def pieces() -> AsyncIterator[bytes]:
        for copy in copies:
            yield encode_offer(copy.as_offer((protections or {}).get(copy.type)))
            try:
                async with aclosing(site.store.read(copy.file_name, 0, copy.size)) as chunks:
                    async for chunk in chunks:
                        yield chunk
            except FileError as error:
                raise GeoblobError("store_unavailable", f"Cannot read {copy.type}/{copy.key}: {error}.") from error

    return coalesced(pieces())
