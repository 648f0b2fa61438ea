"""The only client of the primary, and the one place that tells its outages from the failure of one blob."""

import re
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeVar
from uuid import UUID

import httpx
from pydantic import BaseModel

from secondary_service.transport import Transport
from shared import VERSION
from shared.intermediaries import error_in, proxy_for, through, unsupported
from shared.settings import Settings
from shared.tls import trusting
from shared.wire import frames
from shared.wire.blobs import REQUEST_ID_HEADER
from shared.wire.errors import GeoblobError
from shared.wire.failover import FenceRequest, Handover, Introduction, Standing, Succession
from shared.wire.recovery import Returned
from shared.wire.replication import (
    BATCH_COUNT,
    PROTOCOL_HEADER,
    PROTOCOL_VERSION,
    REPLICATION_PATH,
    BlobIds,
    FeedPage,
    Heartbeat,
    HeartbeatReply,
)

Message = TypeVar("Message", bound=BaseModel)

_REFUSALS = {
    "blob_deleted": frames.Answer.DELETED,
    "blob_unavailable": frames.Answer.LOST,
    "not_found": frames.Answer.UNKNOWN,
}
LATEST = 250
"""How many positions count as the end of the feed."""
_PASSED_ON = {
    *("foreign_primary", "stale_primary", "rival_primary", "unknown_history", "unsupported_protocol"),
    *("failover_in_progress", "not_drained"),
}


class Refused(GeoblobError):
    """The primary is in order, but will not send this blob."""

    def __init__(self, answer: frames.Answer) -> None:
        super().__init__("blob_unavailable", "The primary has no good copy either.")
        self.answer = answer


class TransferBroken(GeoblobError):
    """A response began, and then stalled, broke off or made no sense."""

    def __init__(self, cause: str) -> None:
        super().__init__("primary_unreachable", f"The primary's response broke off: {cause}.")
        self.cause = cause


class Upstream:
    def __init__(self, url: str, token: str, settings: Settings) -> None:
        self.url = url
        self._proxy: httpx.URL | None = None
        self._bad_proxy: str | None = None
        try:
            self._proxy = _http_proxy_for(url)
        except GeoblobError as error:  # each request reports it, so that the site still starts and serves its copies
            self._bad_proxy = error.detail
        self._place = url + through(self._proxy)
        silence_timeout = settings.silence_timeout
        self._long_poll = min(10, silence_timeout / 3)
        # The primary answers an upload only once it has synced it.
        self._upload_timeout = httpx.Timeout(silence_timeout, read=10 * silence_timeout)
        self._http = httpx.AsyncClient(
            base_url=url + REPLICATION_PATH,
            headers={
                "Authorization": f"Bearer {token}",
                PROTOCOL_HEADER: str(PROTOCOL_VERSION),
                "Accept-Encoding": "identity",
                "Cache-Control": "no-cache, no-store",  # a primary of 0.1.0 does not forbid caching itself
                "User-Agent": f"geoblob/{VERSION}",
            },
            transport=Transport(trusting(settings.ca_file, url), self._proxy),
            event_hooks={"response": [self._raise_if_redirected]},
            # Each timeout is for one read or write, never for a whole transfer.
            timeout=httpx.Timeout(silence_timeout, connect=min(5, silence_timeout)),
        )

    async def aclose(self) -> None:
        await self._http.aclose()

    async def changes(self, cursor: str | None, *, wait: bool, limit: int = BATCH_COUNT) -> FeedPage:
        query = {"cursor": cursor or "", "limit": limit, "wait": self._long_poll if wait else 0}
        return await self._call(FeedPage, "GET", "changes", params=query)

    async def latest_changes(self, cursor: str | None) -> FeedPage:
        query = {"cursor": cursor or "", "limit": LATEST, "latest": True}
        return await self._call(FeedPage, "GET", "changes", params=query)

    async def heartbeat(self, heartbeat: Heartbeat) -> HeartbeatReply:
        return await self._call(HeartbeatReply, "POST", "heartbeat", heartbeat)

    async def report_doubts(self, ids: Sequence[UUID]) -> None:
        await self._tell("doubts", BlobIds(ids=list(ids)))

    async def confirm(self, ids: Sequence[UUID]) -> None:
        await self._tell("confirmations", BlobIds(ids=list(ids)))

    async def known(self, ids: Sequence[UUID]) -> list[UUID]:
        return (await self._call(BlobIds, "POST", "known", BlobIds(ids=list(ids)))).ids

    async def repair(self, offers: AsyncIterator[bytes]) -> list[UUID]:
        return (await self._call(BlobIds, "POST", "repairs", content=offers, timeout=self._upload_timeout)).ids

    async def give_back(self, offers: AsyncIterator[bytes]) -> Returned:
        return await self._call(Returned, "POST", "returns", content=offers, timeout=self._upload_timeout)

    async def hold_writes(self, seconds: float) -> None:
        await self._tell("fence", FenceRequest(seconds=seconds))

    async def resume_writes(self) -> Standing:
        return await self._call(Standing, "DELETE", "fence")

    async def hand_over(self, handover: Handover) -> Succession:
        return await self._call(Succession, "POST", "handover", handover)

    async def introduce(self, introduction: Introduction) -> Standing:
        return await self._call(Standing, "POST", "introduction", introduction)

    async def check(self) -> None:
        """Raise if the primary as a whole is not serving."""
        await self.report_doubts([])

    async def batch(self, ids: Sequence[UUID]) -> AsyncGenerator[frames.Frame]:
        async with self._request("POST", "content", BlobIds(ids=list(ids))) as response:
            if response.headers.get("content-type") != frames.MEDIA_TYPE:
                raise self._not_a_primary()
            try:
                async for frame in frames.decode_frames(response.aiter_bytes()):
                    yield frame
            except (ValueError, EOFError) as error:
                raise TransferBroken(str(error)) from error

    async def content(self, id: UUID, start: int, stop: int) -> AsyncGenerator[bytes]:
        """Exactly the bytes from `start` to `stop`, unchecked."""
        headers = {"Range": f"bytes={start}-{stop - 1}"} if stop > start else {}
        async with self._request("GET", f"content/{id}", headers=headers, of_one_blob=True) as response:
            if response.headers.get("geoblob-id") != str(id):
                raise self._not_a_primary()
            if (position := _first_position(response)) is None or position > start:
                raise TransferBroken("it held another range than the one that was asked for")
            async for chunk in response.aiter_bytes():
                yield chunk[max(start - position, 0) : stop - position]
                position += len(chunk)
                if position > stop or (position == stop and response.status_code != 206):
                    break
            if position < stop:
                raise TransferBroken("it ended early")

    async def _tell(self, path: str, body: BaseModel) -> None:
        async with self._request("POST", path, body) as response:
            await response.aread()

    async def _call(
        self, reply: type[Message], method: str, path: str, body: BaseModel | None = None, **options: Any
    ) -> Message:
        async with self._request(method, path, body, **options) as response:
            try:
                return reply.model_validate_json(await response.aread())
            except ValueError:
                raise self._not_a_primary() from None

    @asynccontextmanager
    async def _request(
        self, method: str, path: str, body: BaseModel | None = None, *, of_one_blob: bool = False, **options: Any
    ) -> AsyncIterator[httpx.Response]:
        if self._http.is_closed:  # a request has outlasted the role in which it began
            raise GeoblobError("failover_in_progress", "The site is changing its role. Try again.")
        if self._bad_proxy:
            raise GeoblobError("primary_unreachable", self._bad_proxy)
        if body:
            options |= {"content": body.model_dump_json(), "headers": {"Content-Type": "application/json"}}
        request = self._http.build_request(method, path, **options)
        request_id = request.headers[REQUEST_ID_HEADER] = secrets.token_hex(8)
        try:
            response = await self._http.send(request, stream=True)
        except httpx.HTTPError as error:
            detail = f"Cannot reach the primary at {self._place}: {_describe(error)}."
            raise GeoblobError("primary_unreachable", detail) from error
        try:
            # A blob's bytes never change, so a cached copy does no harm. A primary of 0.1.0 echoes no id.
            is_replayed = response.headers.get(REQUEST_ID_HEADER, request_id) != request_id
            if is_replayed and not (of_one_blob and response.is_success):
                detail = f"A cache in front of {self._place} replays old answers. Turn its caching off."
                raise GeoblobError("primary_unreachable", detail)
            if not response.is_success:
                await response.aread()
                error_ = error_in(response, self._proxy)
                if of_one_blob and error_.code in _REFUSALS:
                    raise Refused(_REFUSALS[error_.code])
                raise self._as_problem_here(error_)
            yield response
        except httpx.HTTPError as error:
            raise TransferBroken(_describe(error)) from error
        finally:
            await response.aclose()

    async def _raise_if_redirected(self, response: httpx.Response) -> None:
        """As a hook, it runs before httpx parses the redirect's address, which it may choke on."""
        if response.is_redirect:
            await response.aread()
            raise self._as_problem_here(error_in(response, self._proxy))

    def _as_problem_here(self, error: GeoblobError) -> GeoblobError:
        if error.code in _PASSED_ON:
            return GeoblobError(error.code, error.detail, status=503)
        if error.code == "not_primary":
            url = error.extra.get("primary_url") or "NEW_PRIMARY"
            return GeoblobError(error.code, f"{self.url} is not the primary. Run `geoblob follow {url}`.", status=503)
        if error.code in ("unauthorized", "forbidden"):
            return GeoblobError(
                "site_token_refused",
                f"{self.url} refuses this site's token. Check that it is the right primary, and `geoblob sites` there.",
            )
        return GeoblobError("primary_unreachable", f"The primary at {self.url} is not serving: {error.detail}")

    def _not_a_primary(self) -> GeoblobError:
        return GeoblobError("primary_unreachable", f"What answers at {self._place} is not a geoblob primary.")


def _http_proxy_for(url: str) -> httpx.URL | None:
    if (proxy := proxy_for(url)) and proxy.scheme not in ("http", "https"):
        raise unsupported(proxy)
    return proxy


def _first_position(response: httpx.Response) -> int | None:
    """Where in the blob the body starts. A proxy may ignore Range, or answer with a range that it has cached."""
    if part := re.match(r"bytes (\d{1,19})-", response.headers.get("content-range", "")):
        return int(part[1])
    return None if response.status_code == 206 else 0


def _describe(error: httpx.HTTPError) -> str:
    if isinstance(error, httpx.TimeoutException):
        return "it went silent"
    return str(error).rstrip(".") or "the connection was lost"
