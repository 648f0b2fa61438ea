"""The only client of the primary, and the one place that tells its outages from the failure of one blob."""

import re
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeVar
from uuid import UUID

import httpx
from aiohttp import ClientResponse
from pydantic import BaseModel
from yarl import URL

from secondary_service.transport import NETWORK_ERRORS, ONE_READ, Transport, in_words
from shared import VERSION
from shared.intermediaries import error_in, proxy_for, through, unsupported
from shared.settings import Settings
from shared.tls import trusting
from shared.wire import frames
from shared.wire.blobs import LONGEST_WAIT, REQUEST_ID_HEADER
from shared.wire.errors import GeoblobError
from shared.wire.events import EventExchange, EventRows
from shared.wire.failover import FenceRequest, Handover, Introduction, Standing, Succession
from shared.wire.orders import ManifestPage, Order, PartReport
from shared.wire.packing import PACKING_HEADER, ZSTD, unpack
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
Pace = Callable[[int], Awaitable[None]]
"""Is told how many bytes have crossed the link, and returns when more may."""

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
    def __init__(self, url: str, token: str, settings: Settings, *, own_url: str | None = None) -> None:
        self.url, self._own_url = url, own_url
        self._echoes_ids = True  # a primary of 0.1.0 does not
        self._proxy: httpx.URL | None = None
        self._bad_proxy: str | None = None
        try:
            self._proxy = _http_proxy_for(url)
        except GeoblobError as error:  # each request reports it, so that the site still starts and serves its copies
            self._bad_proxy = error.detail
        self._place = url + through(self._proxy)
        self._long_poll = min(10, settings.silence_timeout / 3)
        self._credentials = {"Authorization": f"Bearer {token}", PROTOCOL_HEADER: str(PROTOCOL_VERSION)}
        headers = {
            "Accept-Encoding": "identity",
            "Cache-Control": "no-cache, no-store",  # a primary of 0.1.0 does not forbid caching itself
            "User-Agent": f"geoblob/{VERSION}",
        }
        tls, proxy = trusting(settings.ca_file, url), str(self._proxy) if self._proxy else None
        self._transport = Transport(tls, proxy, settings.silence_timeout, headers)

    async def aclose(self) -> None:
        await self._transport.session.close()

    async def changes(self, cursor: str | None, *, wait: bool, limit: int = BATCH_COUNT) -> FeedPage:
        query = {"cursor": cursor or "", "limit": limit, "wait": self._long_poll if wait else 0}
        return await self._call(FeedPage, "GET", "changes", params=query)

    async def latest_changes(self, cursor: str | None) -> FeedPage:
        query = {"cursor": cursor or "", "limit": LATEST, "latest": "true"}
        return await self._call(FeedPage, "GET", "changes", params=query)

    async def heartbeat(self, heartbeat: Heartbeat) -> HeartbeatReply:
        return await self._call(HeartbeatReply, "POST", "heartbeat", heartbeat)

    async def report_suspects(self, ids: Sequence[UUID]) -> None:
        await self._tell("doubts", BlobIds(ids=list(ids)))

    async def confirm(self, ids: Sequence[UUID]) -> None:
        await self._tell("confirmations", BlobIds(ids=list(ids)))

    async def known(self, ids: Sequence[UUID]) -> list[UUID]:
        return (await self._call(BlobIds, "POST", "known", BlobIds(ids=list(ids)))).ids

    async def exchange_events(self, exchange: EventExchange) -> EventRows:
        return await self._call(EventRows, "POST", "events", exchange)

    async def report(self, order: UUID, report: PartReport | None) -> Order:
        return await self._call(Order, "POST" if report else "GET", f"orders/{order}", report)

    async def manifest(self, order: UUID, type: str, after: str) -> ManifestPage:
        return await self._call(ManifestPage, "GET", f"orders/{order}/manifest", params={"type": type, "after": after})

    async def repair(self, offers: AsyncIterator[bytes]) -> list[UUID]:
        return (await self._call(BlobIds, "POST", "repairs", upload=offers)).ids

    async def give_back(self, offers: AsyncIterator[bytes]) -> Returned:
        return await self._call(Returned, "POST", "returns", upload=offers)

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
        await self.report_suspects([])

    async def batch(self, ids: Sequence[UUID], pace: Pace) -> AsyncGenerator[frames.Frame]:
        async with self._request("POST", "content", BlobIds(ids=list(ids))) as response:
            if response.headers.get("content-type") != frames.MEDIA_TYPE:
                raise self._not_a_primary()
            async for frame in _frames_of(response, pace):
                yield frame

    async def content(
        self, id: UUID, start: int, stop: int, *, from_trash: bool = False, pace: Pace | None = None
    ) -> AsyncGenerator[bytes]:
        """Exactly the bytes from `start` to `stop`, unchecked."""
        headers = {"Range": f"bytes={start}-{stop - 1}"} if stop > start else {}
        path = f"content/{id}{'?trash=true' if from_trash else ''}"
        async with self._request("GET", path, headers=headers, of_one_blob=True) as response:
            if response.headers.get("geoblob-id") != str(id):
                raise self._not_a_primary()
            if (position := _first_position(response)) is None or position > start:
                raise TransferBroken("it held another range than the one that was asked for")
            is_packed = PACKING_HEADER in response.headers
            async for chunk in (
                (frame.content async for frame in _frames_of(response, pace))
                if is_packed
                else _chunks_of(response, pace)
            ):
                yield chunk[max(start - position, 0) : stop - position]
                position += len(chunk)
                if position > stop or (position == stop and response.status != 206):
                    break
            if position < stop:
                raise TransferBroken("it ended early")

    async def forward(self, request: AsyncIterator[bytes]) -> AsyncGenerator[bytes]:
        """Pass on an S3 request, and yield what comes back."""
        async with self._request("POST", "s3", upload=request) as response:
            async for chunk in response.content.iter_chunked(ONE_READ):
                yield chunk

    @asynccontextmanager
    async def relay(
        self, method: str, target: str, headers: list[tuple[str, str]], body: bytes | AsyncIterator[bytes] | None
    ) -> AsyncIterator[ClientResponse]:
        """Pass on a client's request as it is, without this site's token. It may wait for copies, or be a long job.

        Only an answer that echoes the request's id counts, or a proxy's own page could pass for an acknowledgement.
        """
        request_id = secrets.token_hex(8)
        headers = [*headers, (REQUEST_ID_HEADER, request_id)]
        content = {"data": body} if isinstance(body, bytes) else {"upload": body}
        options = {"headers": headers, "skip_auto_headers": ["Content-Type"], "auto_decompress": False, **content}
        response = await self._send(method, URL(self.url + target, encoded=True), patience=LONGEST_WAIT, **options)
        try:
            if self._echoes_ids and response.headers.get(REQUEST_ID_HEADER) != request_id:
                raise self._not_a_primary()
            yield response
        except NETWORK_ERRORS as error:
            raise TransferBroken(in_words(error)) from None
        finally:
            response.release()

    async def _send(self, method: str, url: str | URL, **options: Any) -> ClientResponse:
        if self._bad_proxy:
            raise GeoblobError("primary_unreachable", self._bad_proxy)
        try:
            return await self._transport.send(method, url, **options)
        except NETWORK_ERRORS as error:
            detail = f"Cannot reach the primary at {self._place}: {in_words(error)}."
            raise GeoblobError("primary_unreachable", detail) from None

    async def _tell(self, path: str, body: BaseModel) -> None:
        async with self._request("POST", path, body) as response:
            await response.read()

    async def _call(
        self, reply: type[Message], method: str, path: str, body: BaseModel | None = None, **options: Any
    ) -> Message:
        async with self._request(method, path, body, **options) as response:
            try:
                text = await response.read()
                message = reply.model_validate_json(unpack(text) if PACKING_HEADER in response.headers else text)
            except ValueError:
                raise self._not_a_primary() from None
            self._echoes_ids = REQUEST_ID_HEADER in response.headers
            return message

    @asynccontextmanager
    async def _request(
        self, method: str, path: str, body: BaseModel | None = None, *, of_one_blob: bool = False, **options: Any
    ) -> AsyncIterator[ClientResponse]:
        url, request_id = f"{self.url}{REPLICATION_PATH}/{path}", secrets.token_hex(8)
        options["headers"] = {
            REQUEST_ID_HEADER: request_id,
            PACKING_HEADER: ZSTD,
            **self._credentials,
            **options.get("headers", {}),
        }
        if body:
            options["data"], options["headers"]["Content-Type"] = body.model_dump_json(), "application/json"
        response = await self._send(method, url, **options)
        try:
            # A blob's bytes never change, so a cached copy does no harm. A primary of 0.1.0 echoes no id.
            is_success = 200 <= response.status < 300
            if response.headers.get(REQUEST_ID_HEADER, request_id) != request_id and not (of_one_blob and is_success):
                detail = f"A cache in front of {self._place} replays old answers. Turn its caching off."
                raise GeoblobError("primary_unreachable", detail)
            if not is_success:
                refusal = error_in(response.status, await response.read(), url, response.headers, self._proxy)
                if of_one_blob and refusal.code in _REFUSALS:
                    raise Refused(_REFUSALS[refusal.code])
                raise self._as_problem_here(refusal)
            yield response
        except NETWORK_ERRORS as error:
            raise TransferBroken(in_words(error)) from None
        finally:
            response.release()

    def _as_problem_here(self, error: GeoblobError) -> GeoblobError:
        if error.code in _PASSED_ON:
            return GeoblobError(error.code, error.detail, status=503)
        if error.code == "not_primary":
            named = error.extra.get("primary_url")
            url = "NEW_PRIMARY" if not named or named in (self._own_url, self.url) else named
            detail = (
                f"{self.url} is not the primary. Run `geoblob follow {url}`. "
                "If no primary is left, run `geoblob promote --force` at the freshest site."
            )
            return GeoblobError(error.code, detail, status=503)
        if error.code in ("unauthorized", "forbidden"):
            return GeoblobError(
                "site_token_refused",
                f"{self.url} refuses this site's token. Check that it is the right primary, and `geoblob sites` there.",
            )
        return GeoblobError("primary_unreachable", f"The primary at {self.url} is not serving: {error.detail}")

    def _not_a_primary(self) -> GeoblobError:
        return GeoblobError("primary_unreachable", f"What answers at {self._place} is not a geoblob primary.")


async def _chunks_of(response: ClientResponse, pace: Pace | None) -> AsyncIterator[bytes]:
    """The body's bytes. Those with a Content-Length come as the socket gave them, with no copy made to join them."""
    async for chunk, _ in response.content.iter_chunks():
        if pace:
            await pace(len(chunk))
        yield chunk


async def _frames_of(response: ClientResponse, pace: Pace | None) -> AsyncIterator[frames.Frame]:
    try:
        async for frame in frames.decode_frames(_chunks_of(response, pace)):
            yield frame
    except (ValueError, EOFError) as error:
        raise TransferBroken(str(error)) from error


def _http_proxy_for(url: str) -> httpx.URL | None:
    if (proxy := proxy_for(url)) and proxy.scheme not in ("http", "https"):
        raise unsupported(proxy)
    return proxy


def _first_position(response: ClientResponse) -> int | None:
    """Where in the blob the body starts. A proxy may ignore Range, or answer with a range that it has cached."""
    if part := re.match(r"bytes (\d{1,19})-", response.headers.get("content-range", "")):
        return int(part[1])
    return None if response.status == 206 else 0
