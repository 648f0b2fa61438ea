"""What routes take from a request: the site, common parameters, and bodies within their limits."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar
from uuid import UUID

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect

from shared.site import Site
from shared.streams import read_all
from shared.units import format_size
from shared.web.json_body import parse_json
from shared.web.scopes import admit, need_of
from shared.wire.blobs import DEFAULT_CONTENT_TYPE, MAX_PAGE, SiteTime
from shared.wire.errors import GeoblobError
from shared.wire.keys import TypeRef


async def site_of(request: Request) -> Any:
    return request.app.state.site


ThisSite = Annotated[Site, Depends(site_of)]
TypeName = Annotated[TypeRef, Path(openapi_examples={"upload": {"value": "upload"}})]
Key = Annotated[
    str,
    Path(description="1 to 1,024 bytes of UTF-8; may hold slashes.", openapi_examples={"key": {"value": "hello.txt"}}),
]
Prefix = Annotated[str, Query(description="Matches whole segments: `a/b` matches `a/b/c`, but not `a/bc`.")]
VersionId = Annotated[UUID | None, Query(description="One of the key's versions, by its `id`.")]
AsOf = Annotated[SiteTime | None, Query(description="What was live at this time, from versions and the trash.")]
Local = Annotated[bool, Query(description="Answer from this site's copy or not at all.")]
Cursor = Annotated[str | None, Query(description="The previous page's `next_cursor`.")]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]

DEFAULT_LIMIT = 1000
_LARGEST_MESSAGE = 16 * 2**20

Message = TypeVar("Message", bound=BaseModel)


@dataclass
class _Paging:
    prefix: str
    cursor: str | None
    limit: int


async def _paging(prefix: Prefix = "", cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT) -> _Paging:
    return _Paging(prefix, cursor, limit)


Paging = Annotated[_Paging, Depends(_paging)]


def header_parameters(descriptions: dict[str, str]) -> dict[str, Any]:
    """OpenAPI for headers that a route reads from the request itself."""
    text = {"in": "header", "schema": {"type": "string"}}
    return {"parameters": [{"name": name, "description": about, **text} for name, about in descriptions.items()]}


def file_body(*media_types: str) -> dict[str, Any]:
    """OpenAPI for a body that a route streams itself, whatever its Content-Type."""
    binary = {"schema": {"type": "string", "format": "binary"}}
    return {"requestBody": {"content": dict.fromkeys((*media_types, DEFAULT_CONTENT_TYPE), binary)}}


async def body_of(request: Request, limit: int, what: str) -> AsyncIterator[bytes]:
    """The body's chunks. It never ends normally unless the whole body has arrived."""
    silence = request.app.state.site.settings.silence_timeout
    declared = int(request.headers.get("content-length", 0))
    if declared > limit:
        raise _too_large(what, limit)
    size = 0
    chunks = request.stream()
    while True:
        try:
            async with asyncio.timeout(silence):
                chunk = await anext(chunks, None)
        except TimeoutError:
            raise GeoblobError("upload_stalled", f"No byte of the body arrived for {silence:g} seconds.") from None
        except ClientDisconnect:
            raise GeoblobError("upload_incomplete", "The connection closed before the body's end.") from None
        if not chunk:  # Starlette's only empty chunk is its last
            if "content-length" in request.headers and size != declared:
                raise GeoblobError("upload_incomplete", f"The body has {size} bytes; Content-Length says {declared}.")
            return
        if (size := size + len(chunk)) > limit:
            raise _too_large(what, limit)
        yield chunk


async def read_json_body(request: Request) -> bytes:
    """The whole body, not parsed yet, within the site's limit for JSON."""
    return await read_all(body_of(request, request.app.state.site.settings.max_json_size, "A JSON body"))


def _too_large(what: str, limit: int) -> GeoblobError:
    return GeoblobError("too_large", f"{what} may be at most {format_size(limit)} here.")


class GuardedRoute(APIRoute):
    """Checks the token's scope. Bounds a JSON body, and takes it whatever its Content-Type, so that `curl -d` works."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, need, takes_json = super().get_route_handler(), need_of(self.endpoint), bool(self.body_field)

        async def guarded(request: Request) -> Response:
            admit(request, need)
            return await handle(await _as_json(request) if takes_json else request)

        return guarded


class _JsonRequest(Request):
    """A request whose body has been read and parsed already."""

    def __init__(self, request: Request, body: bytes) -> None:
        headers = [(b"content-type", b"application/json"), *request.scope["headers"]]
        super().__init__({**request.scope, "headers": headers}, request.receive)
        self._text, self._value = body, parse_json(body) if body else None

    async def body(self) -> bytes:
        return self._text

    async def json(self) -> Any:
        return self._value


async def _as_json(request: Request) -> Request:
    return _JsonRequest(request, await read_json_body(request))


async def message_in(request: Request, model: type[Message]) -> Message:
    """Another site's JSON, for a route whose messages may be larger than what users are allowed to send."""
    body = await read_all(body_of(request, _LARGEST_MESSAGE, "A site's message"))
    try:
        return model.model_validate_json(body)
    except ValidationError as error:
        raise RequestValidationError(error.errors(include_input=False)) from None


def api_router(tag: str, *dependencies: Any) -> APIRouter:
    return APIRouter(prefix="/api/v1", tags=[tag], dependencies=dependencies, route_class=GuardedRoute)
