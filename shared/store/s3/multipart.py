"""Streaming one object into a bucket, in bounded memory."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import suppress

from shared.store.s3.bucket import Bucket
from shared.store.s3.uploads import Unsent
from shared.tasks import cancel_all
from shared.units import CHUNK, format_size
from shared.wire.errors import GeoblobError

MOST_PARTS = 10_000
UNDECLARED_LIMIT = 80 * 2**30

_SMALLEST_PART = 5 * CHUNK
_PARTS_AT_ONCE = 2
_ABORT_WITHIN = 4


def part_size(size: int | None) -> int:
    return max(_SMALLEST_PART, -(-(UNDECLARED_LIMIT if size is None else size) // MOST_PARTS))


async def upload(bucket: Bucket, path: str, chunks: AsyncIterator[bytes], size: int | None) -> None:
    """The object appears only if `chunks` ends without an error."""
    start: list[bytes] = []
    async for chunk in chunks:
        start.append(chunk)
        if sum(map(len, start)) >= _SMALLEST_PART:
            return await _in_parts(bucket, path, _within_limit(start, chunks, size), part_size(size))
    with bucket.as_site_problem():
        await bucket.uploads.put(path, b"".join(start))
    return None


async def _within_limit(start: list[bytes], rest: AsyncIterator[bytes], size: int | None) -> AsyncIterator[bytes]:
    sent = sum(map(len, start))
    while start:
        yield start.pop(0)
    async for chunk in rest:
        if (sent := sent + len(chunk)) > UNDECLARED_LIMIT and size is None:
            limit = format_size(UNDECLARED_LIMIT)
            raise GeoblobError("too_large", f"Without Content-Length, a blob may be at most {limit} here.")
        yield chunk


async def _in_parts(bucket: Bucket, path: str, chunks: AsyncIterator[bytes], part: int) -> None:
    """obstore aborts an upload whose source raises, but not one that is cancelled. So only the source is cancelled."""
    source_failed: BaseException | None = None
    fetching: asyncio.Future[bytes | None] | None = None
    unsent = Unsent(math.inf)

    async def source() -> AsyncIterator[bytes]:
        nonlocal source_failed, fetching
        while not source_failed:
            try:
                unsent.size = math.inf  # a wait for the source is no silence of S3's
                chunk = await (fetching := asyncio.ensure_future(anext(chunks, None)))
                unsent.size = (_PARTS_AT_ONCE + 1) * part
                if chunk is None:
                    return
            except (Exception, asyncio.CancelledError) as error:
                source_failed = source_failed or error
            else:
                yield chunk
        raise EOFError

    put = asyncio.ensure_future(
        bucket.uploads.multipart_client.put_async(path, source(), chunk_size=part, max_concurrency=_PARTS_AT_ONCE)
    )
    try:
        with bucket.as_site_problem():
            await bucket.uploads.watch(put, unsent, outage_limit=20)
    except (asyncio.CancelledError, GeoblobError) as error:
        source_failed = error
        await cancel_all([fetching] if fetching else [])
        with suppress(asyncio.CancelledError):
            await asyncio.wait([put], timeout=_ABORT_WITHIN)
    if source_failed:
        await cancel_all([put])
        raise source_failed
    with bucket.as_site_problem():
        put.result()
