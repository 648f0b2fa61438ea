"""Writing into a bucket. An object appears whole and durable, so bytes go straight to their name."""

from collections.abc import AsyncIterable, Iterable
from contextlib import suppress

from shared.store.layout import path_of
from shared.store.s3 import multipart
from shared.store.s3.bucket import REQUESTS_AT_ONCE, Bucket
from shared.store.s3.errors import S3_ERRORS
from shared.streams import coalesced
from shared.tasks import concurrently, in_thread

_LARGEST_COPY = 5 * 2**30


class S3Writer:
    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket

    async def write(self, name: str, size: int | None, chunks: AsyncIterable[bytes]) -> None:
        await multipart.upload(self._bucket, path_of(name), coalesced(chunks), size)

    async def write_many(self, files: Iterable[tuple[str, bytes]]) -> None:
        objects = await in_thread(lambda: [(path_of(name), content) for name, content in files])
        with self._bucket.as_site_problem():
            await concurrently(lambda each: self._bucket.uploads.put(*each), objects, REQUESTS_AT_ONCE)

    async def share(self, name: str, source: str, size: int, in_pairs: bool = False) -> bool:
        if size <= _LARGEST_COPY:
            with suppress(*S3_ERRORS):
                await self._bucket.client.copy_async(path_of(source), path_of(name))
                return True
        return False
