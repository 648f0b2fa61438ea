"""S3 at a secondary: reads from its own copies, and everything else passed on to the primary."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, aclosing

from secondary_service.db import identity
from secondary_service.forwarding import show_from
from secondary_service.replication.lookahead import FAR_BEHIND
from secondary_service.site import Secondary
from secondary_service.upstream import TransferBroken
from shared.db.catalog import StoredBlob
from shared.db.engine import AnyRow
from shared.s3.call import Answer, Call
from shared.s3.objects import REPLICATION_HEADER
from shared.s3.operations import Operation
from shared.s3.service import Service
from shared.streams import ByteReader, read_all
from shared.tokens import hash_start_in
from shared.wire.access import Grant, S3Keys
from shared.wire.errors import GeoblobError
from shared.wire.forwarding import Reply, decode_line, encode_line

_REPLICA = "REPLICA"
_SHOWS_WITHIN = 1
_BETWEEN_ROSTERS = 0.2


class SecondaryService(Service):
    site: Secondary

    def __init__(self, site: Secondary) -> None:
        super().__init__(site)
        self._asking_for_roster = asyncio.Lock()
        self._roster_asked_at = 0.0

    async def replication_status(self, blob: StoredBlob) -> str:
        return _REPLICA

    async def holder_of(self, access_key_id: str) -> tuple[Grant, S3Keys] | None:
        """A key that is unknown here may have been made a moment ago, so the roster is fetched first."""
        if (holder := await super().holder_of(access_key_id)) or not hash_start_in(access_key_id):
            return holder
        try:
            await asyncio.wait_for(self._fetch_roster(), self.site.settings.brief_wait)
        except (GeoblobError, TimeoutError):
            raise GeoblobError("primary_unreachable", "The primary has not said yet whether this key is new.") from None
        return await super().holder_of(access_key_id)

    async def perform(self, operation: Operation, call: Call) -> Answer:
        if operation.name not in self.handlers:
            answer, position = await self._forward(call)
            await show_from(self.site, position, _SHOWS_WITHIN)
            return answer
        known, is_listing = await identity.read(self.site.db), operation.name.startswith("ListObject")
        lacks_much = not identity.has_read(known, known.primary_position - FAR_BEHIND)
        if (lacks_much or known.written_position) and (current := await self._ask_primary(call, known)):
            return current
        if lacks_much and is_listing:  # a client that mirrors it would delete what is missing
            raise GeoblobError("blob_unavailable", "This site has not read all of its primary's changes yet.")
        try:
            own = await super().perform(operation, call)
        except GeoblobError as error:
            if error.code in ("blob_unavailable", "unknown_type") and (current := await self._ask_primary(call, known)):
                return current
            raise
        if is_listing and identity.is_torn(await identity.read(self.site.db), since=known):
            return await self._ask_primary(call, known) or own
        return own

    async def _fetch_roster(self) -> None:
        """Send a heartbeat that starts after now. Callers share one, so that wrong keys cannot flood the primary."""
        needed_at = time.monotonic()
        async with self._asking_for_roster:
            if self.site.reachable and self._roster_asked_at < needed_at:
                await asyncio.sleep(self._roster_asked_at + _BETWEEN_ROSTERS - time.monotonic())
                self._roster_asked_at = time.monotonic()
                await self.site.beat()

    async def _ask_primary(self, call: Call, known: AnyRow) -> Answer | None:
        """The primary's answer to a read, if it gives one promptly. For a write's sake even a silent one is tried."""
        if not (self.site.reachable or known.written_position):
            return None
        try:
            answer, _ = await asyncio.wait_for(self._forward(call), self.site.settings.brief_wait)
        except (GeoblobError, TimeoutError):
            return None
        if "Geoblob-Id" in answer.headers:
            return answer._replace(headers={**answer.headers, REPLICATION_HEADER: _REPLICA})
        return answer if answer.status < 500 else None

    async def _forward(self, call: Call) -> tuple[Answer, int]:
        async def request() -> AsyncIterator[bytes]:
            yield encode_line(call.head)
            async for chunk in call.body():
                yield chunk

        async def rest(to_close: AsyncExitStack) -> AsyncGenerator[bytes]:
            arrived = 0
            async with to_close:
                async for chunk in reader.rest():
                    arrived += len(chunk)
                    yield chunk
            if reply.size not in (None, arrived):
                raise TransferBroken("it ended early")

        async with AsyncExitStack() as stack:
            reader = ByteReader(await stack.enter_async_context(aclosing(self.site.upstream.forward(request()))))
            try:
                reply = await decode_line(Reply, reader)
            except (ValueError, EOFError):
                raise TransferBroken("it was no answer to an S3 request") from None
            body = rest(stack.pop_all())
        if reply.is_streamed:
            return Answer(reply.status, reply.headers, rest=body), reply.position
        return Answer(reply.status, reply.headers, await read_all(body)), reply.position
