"""The only way in for bytes at a primary: put them into a batch, and commit it."""

from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager

from primary_service.blobs.commit import commit
from primary_service.blobs.ids import new_target
from primary_service.blobs.upload import DigestMismatch, Upload, Written
from primary_service.site import Primary
from shared.store.drafts import Draft, Drafts, Target, drafts_in
from shared.store.small_files import SmallFiles
from shared.wire.errors import GeoblobError


class WriteBatch:
    """Uploads that share their syncs and one transaction. Their keys must differ."""

    def __init__(self, site: Primary, drafts: Drafts, *, stop_at_mismatch: bool) -> None:
        self._site, self.drafts, self._stop_at_mismatch = site, drafts, stop_at_mismatch
        self._small = SmallFiles(drafts, site.store.group_bytes, self.add)
        self._received: list[tuple[Upload, Draft]] = []
        self._mismatches: dict[str, GeoblobError] = {}
        self.size = 0

    async def put(self, upload: Upload, content: bytes | AsyncIterable[bytes], target: Target | None = None) -> None:
        """Hash and write an upload's bytes. Those that are given whole may wait in memory, to be written together."""
        algorithms = [*upload.digests, *upload.algorithms]
        target = (target or new_target(upload.size))._replace(algorithms=algorithms)
        if isinstance(content, bytes):
            await self._small.add(upload, target, content)
        else:
            self.add(upload, await self.drafts.write(target, content))

    def add(self, upload: Upload, draft: Draft) -> None:
        """Take an upload whose bytes are one of this batch's drafts already, if they match its digests."""
        try:
            self._received.append((_sealed(upload, draft), draft))
            self.size += draft.size
        except GeoblobError as mismatch:
            if self._stop_at_mismatch:
                raise
            self._mismatches[upload.key] = mismatch

    async def flush(self) -> None:
        await self._small.write()

    async def take(self) -> list[tuple[Upload, Draft]]:
        """Empty the batch, and return the uploads that match their digests."""
        await self.flush()
        received, self._received, self.size = self._received, [], 0
        return received

    async def commit(self, type: str, by: str) -> dict[str, Written | GeoblobError]:
        """Make each upload its key's blob, durably, and return what became of each key. The batch is then empty."""
        received = await self.take()
        mismatches, self._mismatches = self._mismatches, {}
        return {**mismatches, **(await commit(self._site, self.drafts, type, received, by) if received else {})}


def _sealed(upload: Upload, draft: Draft) -> Upload:
    for algorithm, expected in upload.digests.items():
        if (actual := draft.digests[algorithm]) != expected:
            raise DigestMismatch(upload.key, actual, expected)
    return upload._replace(description=upload.seal(draft)) if upload.seal else upload


@asynccontextmanager
async def write_batch(site: Primary, *, stop_at_mismatch: bool = False) -> AsyncIterator[WriteBatch]:
    """An empty batch. Bytes that have not been committed when the context ends are removed."""
    async with drafts_in(site.store) as drafts:
        yield WriteBatch(site, drafts, stop_at_mismatch=stop_at_mismatch)
