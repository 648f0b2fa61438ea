"""Telling S3's requests from the site's others, and sending their answers."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from urllib.parse import urlsplit

from fastapi import Request, Response
from starlette.routing import Match

from shared.s3 import cors, xml
from shared.s3.call import Answer, Call
from shared.s3.errors import S3Error
from shared.s3.operations import Operation, operation_of
from shared.s3.service import Service
from shared.settings import Settings
from shared.web.auth import STATIC_PATH
from shared.web.requests import body_of
from shared.web.streaming import Stream
from shared.wire.forwarding import Head
from shared.wire.headers import as_header

_SIGNED_QUERY = re.compile(rb"(^|&)(X-Amz-Credential|AWSAccessKeyId)=")
_UNKNOWN = Operation("Unknown", None)


class Door:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._settings = service.site.settings

    async def if_addressed(self, request: Request) -> Response | None:
        """Answer a request that has an AWS signature, or a bucket's own host."""
        bucket = self._bucket_in_host(request)
        return await self._answer(request, bucket) if bucket or _is_signed(request) else None

    async def if_unclaimed(self, request: Request) -> Response | None:
        """Answer a form, a preflight, or an anonymous request that nothing else would take."""
        return await self._answer(request, None) if _is_unclaimed(request) else None

    async def _answer(self, request: Request, bucket: str | None) -> Response:
        call = Call(_head_of(request, bucket), body_of(request, largest_body(self._settings), "A request"))
        try:
            operation = operation_of(call)
        except S3Error:  # the service says why
            operation = _UNKNOWN
        request.scope["operation"] = f"s3_{operation.name}"
        allowed = await cors.headers_for(self._service.site, call)
        answer = await (self._patiently(call) if operation.may_be_slow else self._service.answer(call))
        return _response(call, answer, allowed)

    def _bucket_in_host(self, request: Request) -> str | None:
        if not (domain := self._settings.s3_domain):
            return None
        host = request.headers.get("host", "").partition(":")[0].lower()
        if not host.endswith(f".{domain}") or host == urlsplit(self._service.site.url).hostname or _has_token(request):
            return None
        return host.removesuffix(f".{domain}")

    async def _patiently(self, call: Call) -> Answer:
        """If the answer takes long, send its start and then spaces, so that no client or proxy gives up."""
        pulses = self._service.with_pulses(call, self._service.answer(call))
        if answer := await anext(pulses):
            await pulses.aclose()
            return answer

        async def rest() -> AsyncGenerator[bytes]:
            async with aclosing(pulses):
                async for answer in pulses:
                    yield answer.body.removeprefix(xml.DECLARATION) if answer else b" "

        return Answer(200, {"Content-Type": "application/xml", "X-Accel-Buffering": "no"}, xml.DECLARATION, rest())


def largest_body(settings: Settings) -> int:
    """With room for the framing of chunks and forms. Each operation has a closer limit."""
    return 2 * settings.max_blob_size + 2 * xml.MAX_SIZE


def _is_signed(request: Request) -> bool:
    has_header = request.headers.get("authorization", "").startswith("AWS")
    return has_header or bool(_SIGNED_QUERY.search(request.scope["query_string"]))


def _is_unclaimed(request: Request) -> bool:
    headers, scope = request.headers, request.scope
    if scope["path"].startswith("/api/") or _has_token(request):
        return False
    if request.method == "OPTIONS" or headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return True
    is_browsing = (
        scope["path"].startswith(STATIC_PATH + "/") or "cookie" in headers or "text/html" in headers.get("accept", "")
    )
    return not is_browsing and all(route.matches(scope)[0] == Match.NONE for route in request.app.routes)


def _has_token(request: Request) -> bool:
    return request.headers.get("authorization", "").lower().startswith(("bearer", "basic"))


def _head_of(request: Request, bucket: str | None) -> Head:
    path, query = (request.scope[part].decode("latin-1") for part in ("raw_path", "query_string"))
    return Head(
        method=request.method,
        scheme=request.scope["scheme"],
        path=path,
        query=query,
        headers=request.headers.items(),
        bucket_in_host=bucket,
    )


def _response(call: Call, answer: Answer, more: dict[str, str]) -> Response:
    headers = {
        name: as_header(value) for name, value in {"x-amz-request-id": call.id, **more, **answer.headers}.items()
    }
    if not call.is_begun and "expect" in call.sent_headers:
        headers["Connection"] = "close"  # the body may or may not follow, so the next request could not be found
    if answer.rest:
        return Stream(answer.body, answer.rest, answer.status, headers)
    return Response(answer.body, answer.status, headers)
