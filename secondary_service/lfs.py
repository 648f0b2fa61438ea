"""Git LFS at a secondary: downloads from its own copies, and everything else passed on to the primary.

git-lfs does not follow a redirect of an upload or a lock, so these cannot be sent there.
"""

import asyncio
from contextlib import suppress

from fastapi import Request, Response

from secondary_service.forwarding import forward, may_forward
from secondary_service.site import Secondary
from shared.lfs import locks, objects
from shared.lfs.call import Call
from shared.lfs.door import Lfs, Operation, UnknownToken
from shared.lfs.objects import Batch
from shared.wire.errors import GeoblobError


class SecondaryLfs(Lfs):
    site: Secondary

    async def admit(self, request: Request, operation: Operation, repo: str, id: str) -> Response:
        """A token that is unknown here may have been made a moment ago, and git forgets one that is refused."""
        try:
            return await super().admit(request, operation, repo, id)
        except UnknownToken:
            if self.site.reachable and may_forward(request):
                return await forward(self.site, request)
            raise

    async def perform(self, operation: Operation, call: Call) -> Response:
        if operation.name == "download":
            try:
                return await objects.get(call)
            except GeoblobError as error:  # the object may be so new that this site has not heard of it
                if error.code in ("not_found", "blob_unavailable") and (current := await self._ask_primary(call)):
                    return current
                raise
        if operation.name == "list_locks":
            return await self._ask_primary(call) or await locks.list_locks(call)
        if operation.name == "batch" and (batch := call.message(Batch)).operation == "download":
            return await self._offer_downloads(call, batch)
        if not may_forward(call.request):
            raise GeoblobError("failover_in_progress", "The site that was taken for the primary is none. Try again.")
        return await forward(self.site, call.request, call.body or None)

    async def _offer_downloads(self, call: Call, batch: Batch) -> Response:
        blobs = await objects.blobs_of(call, batch)
        if objects.lacks_some(batch, blobs):
            if current := await self._ask_primary(call):
                return current
            blobs = await objects.blobs_of(call, batch)  # the feed may have brought them during that wait
        return await objects.offer_downloads(call, batch, blobs)

    async def _ask_primary(self, call: Call) -> Response | None:
        """The primary's answer to a read, if it gives one promptly."""
        if self.site.reachable and may_forward(call.request):
            with suppress(GeoblobError, TimeoutError):
                async with asyncio.timeout(self.site.settings.brief_wait):
                    return await forward(self.site, call.request, call.body or None, must_help=True)
        return None
