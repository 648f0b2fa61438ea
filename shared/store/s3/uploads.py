"""Sending bytes to S3, for as long as that takes unless S3 goes silent.

obstore tells nothing of a request's progress, and its read timeout runs while it sends. So uploads have a client with
no timeout, and end here: when S3 no longer serves the marker, or when even a very slow link would have carried them.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from obstore.store import S3Store

from shared.store.s3.errors import S3_ERRORS, status_of
from shared.tasks import cancel_all
from shared.wire.errors import GeoblobError

if TYPE_CHECKING:
    from obstore import PutResult

SLOWEST_LINK = 4096
"""In bytes a second, for all of a process's uploads together."""


@dataclass
class Unsent:
    """How many bytes of an upload may still be on their way."""

    size: float


class Uploads:
    def __init__(self, connect: Callable[[int, bool], S3Store], probe: Callable[[], Awaitable[None]], silence: float):
        """`connect` is given the number of retries, and whether to send checksums. `probe` raises if S3 is away."""
        self._connect, self._probe, self._silence = connect, probe, silence
        self._with_checksums = True
        self._running = 0

    @property
    def multipart_client(self) -> S3Store:
        """A client that retries more, since one lost part loses them all."""
        return self._connect(10, self._with_checksums)

    async def put(self, path: str, content: bytes) -> "PutResult":
        """Object Lock demands a checksum, and some older servers refuse one. A start's first write finds out which."""
        with_checksums = self._with_checksums
        try:
            return await self._put(path, content, with_checksums)
        except S3_ERRORS as error:
            if status_of(error) in (400, 501):
                with suppress(*S3_ERRORS):
                    result = await self._put(path, content, not with_checksums)
                    self._with_checksums = not with_checksums
                    return result
            if isinstance(error, TimeoutError):  # it may have been one bad connection
                return await self._put(path, content, with_checksums)
            raise

    async def watch(self, put: "asyncio.Future[PutResult]", unsent: Unsent, outage_limit: float) -> None:
        """Wait for `put`, and never cancel it. Raises if it has stalled, or S3 is away for `outage_limit` silences."""
        heard_at = time.monotonic()
        self._running += 1
        try:
            while not (await asyncio.wait([put], timeout=self._silence))[0]:
                if unsent.size <= 0:
                    raise TimeoutError
                unsent.size -= SLOWEST_LINK * self._silence / self._running
                try:
                    await self._probe()
                    heard_at = time.monotonic()
                except GeoblobError:
                    if not put.done() and time.monotonic() - heard_at > outage_limit * self._silence:
                        raise
        finally:
            self._running -= 1

    async def _put(self, path: str, content: bytes, with_checksums: bool) -> "PutResult":
        put = asyncio.ensure_future(self._connect(3, with_checksums).put_async(path, content, use_multipart=False))
        try:
            await self.watch(put, Unsent(len(content)), outage_limit=2)
        except BaseException:
            await cancel_all([put])
            raise
        return put.result()
