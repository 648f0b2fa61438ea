"""Backups under a prefix of an S3 bucket."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import BinaryIO
from uuid import UUID

from shared.settings import Settings
from shared.store.s3.bucket import Bucket
from shared.store.s3.errors import reason_for
from shared.store.s3.multipart import upload
from shared.tasks import in_thread
from shared.units import CHUNK
from shared.wire.errors import GeoblobError


class BackupBucket(Bucket):
    """Reached as a store is, with the same keys, timeouts and checksums. It has no marker, and so no owner."""

    def __init__(self, url: str, settings: Settings) -> None:
        super().__init__(settings.model_copy(update={"storage": url}), owner=UUID(int=0))

    async def sizes(self) -> dict[str, int]:
        with self.as_site_problem():
            listing = await self.client.list_with_delimiter_async()
        return {found["path"]: found["size"] for found in listing["objects"]}

    async def put(self, name: str, chunks: AsyncIterator[bytes], size: int) -> None:
        await upload(self, name, chunks, size)

    async def remove(self, name: str) -> None:
        with self.as_site_problem():
            await self.client.delete_async(name)

    async def download(self, name: str, file: BinaryIO) -> None:
        if name not in await self.sizes():
            raise GeoblobError("not_found", f"There is no backup {self.url}/{name}. `geoblob backup list` names them.")
        with self.as_site_problem():
            async for chunk in (await self.client.get_async(name)).stream(CHUNK):
                await in_thread(file.write, chunk)

    async def check(self, max_age: float) -> None:
        """Raise unless S3 answers. A long upload asks this, to tell a slow link from an outage."""
        with self.as_site_problem(), suppress(FileNotFoundError):
            await self.client.head_async("probe")

    def _site_problem(self, error: Exception) -> GeoblobError:
        reason = reason_for(error).replace("--storage", "its name")
        return GeoblobError("backup_failed", f"Cannot use {self.url}: {reason}.")
