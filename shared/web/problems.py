"""Every error as `application/problem+json`, in responses and in the OpenAPI document."""

from collections.abc import Callable
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from shared.store.contract import FileError
from shared.web.caching import NO_STORE
from shared.wire.errors import STATUS_OF_CODE, GeoblobError, printable

MEDIA_TYPE = "application/problem+json"

_MEANINGS = {
    "bad_request": "The request is malformed.",
    "upload_incomplete": "The connection closed before the body's end.",
    "unsupported_protocol": "The two sites speak different versions of the protocol.",
    "unauthorized": "The token is missing, unknown or expired.",
    "forbidden": "The token's kind, scope, types or prefix do not allow this.",
    "locked": "A lock or a legal hold protects the blob.",
    "not_found": "There is nothing by that name.",
    "unknown_type": "There is no such type.",
    "upload_stalled": "The body stopped arriving.",
    "not_primary": "Writes go to the primary.",
    "site_exists": "The name is taken.",
    "token_exists": "The name is taken.",
    "webhook_exists": "The name is taken.",
    "replication_timeout": "The write is stored, but too few secondaries have verified it so far.",
    "key_taken": "The key has a live blob.",
    "foreign_primary": "The secondary belongs to another cluster.",
    "unknown_history": "The cursor is from a history that this primary does not have.",
    "stale_primary": "The caller knows of a later primary than this one.",
    "rival_primary": "The caller follows another primary of the same epoch.",
    "not_drained": "The feed has changes that the caller has not seen.",
    "not_ready": "The site cannot take over; `obstacles` says why.",
    "cannot_follow": "That address is not a primary that this site can follow.",
    "failover_in_progress": "A secondary is taking over. Try again in a moment.",
    "blob_deleted": "The blob was deleted; its tombstone is in the feed.",
    "precondition_failed": "An If-… condition does not hold.",
    "too_large": "The request is over a limit.",
    "unsupported_encoding": "The body has a Content-Encoding, or is an archive of a format that is not read.",
    "range_not_satisfiable": "The range starts past the blob's end.",
    "invalid_request": "A parameter, header or field is not valid.",
    "invalid_key": "The key or prefix breaks the rules for keys.",
    "invalid_cursor": "The cursor was not issued by this listing.",
    "invalid_digest": "Content-Digest cannot be read.",
    "digest_mismatch": "The body does not match Content-Digest.",
    "broken_archive": "The archive is damaged; `stored` says how many members stayed.",
    "too_busy": "Too many of these are running.",
    "blob_unavailable": "The blob is known, but no good copy can be had now.",
    "database_unavailable": "The site cannot use its database.",
    "store_unavailable": "The site cannot use its store.",
    "store_missing": "The store has no marker: a disk is not mounted, or the store is new.",
    "store_foreign": "The store belongs to another site.",
    "primary_unreachable": "The secondary cannot use its primary.",
    "store_full": "The site's store is full.",
}
_OF_EVERY_ROUTE = ("unauthorized", "forbidden", "invalid_request", "invalid_key", "database_unavailable")
STORE_ERRORS = ("store_unavailable", "store_missing", "store_foreign", "store_full")
BODY_ERRORS = ("bad_request", "upload_incomplete", "upload_stalled", "too_large")


def answers(*codes: str, common: bool = True) -> dict[int | str, dict[str, Any]]:
    """A route's error responses, for OpenAPI."""
    responses: dict[int | str, dict[str, Any]] = {}
    for code in sorted({*codes, *(_OF_EVERY_ROUTE if common else ())}, key=list(STATUS_OF_CODE).index):
        content = {"schema": {"$ref": "#/components/schemas/Problem"}, "examples": {}}
        response = responses.setdefault(STATUS_OF_CODE[code], {"description": "", "content": {MEDIA_TYPE: content}})
        response["description"] += f"- `{code}`: {_MEANINGS[code]}\n"
        example = GeoblobError(code, _MEANINGS[code]).as_problem().model_dump()
        response["content"][MEDIA_TYPE]["examples"][code] = {"value": example}
    return responses


def problem_response(error: GeoblobError) -> Response:
    headers = {401: {"WWW-Authenticate": 'Bearer realm="geoblob"'}, 503: {"Retry-After": "1"}}.get(error.status, {})
    if error.code == "range_not_satisfiable":
        headers = {"Content-Range": f"bytes */{error.extra['size']}"}
    return Response(error.as_problem().model_dump_json(), error.status, headers | NO_STORE, MEDIA_TYPE)


def answer_errors_with_problems(app: FastAPI, refuse: Callable[[Request, GeoblobError], Response]) -> None:
    @app.exception_handler(GeoblobError)
    async def ours(request: Request, error: GeoblobError) -> Response:
        return refuse(request, error)

    @app.exception_handler(FileError)
    async def refused_file(request: Request, error: FileError) -> Response:
        return refuse(request, error.as_problem())

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        causes = [
            f"{'.'.join(map(str, cause['loc']))}: {cause['msg'].removeprefix('Value error, ')}"
            for cause in error.errors()[:3]
        ]
        return refuse(request, GeoblobError("invalid_request", printable("; ".join(causes)[:500])))

    @app.exception_handler(HTTPException)
    async def routing(request: Request, error: HTTPException) -> Response:
        code, detail = {
            404: ("not_found", "There is no such route; /docs lists them."),
            405: ("method_not_allowed", f"This route does not take {request.method}."),
        }.get(error.status_code, ("bad_request", error.detail))
        response = refuse(request, GeoblobError(code, detail, status=error.status_code))
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(Exception)
    async def bug(request: Request, error: Exception) -> Response:
        return refuse(request, GeoblobError("internal_error", "The request met a bug; the site's log has the trace."))
