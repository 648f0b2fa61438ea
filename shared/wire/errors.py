"""The one error type, and the HTTP status of each stable code."""

import unicodedata
from http import HTTPStatus
from typing import Any

from pydantic import ConfigDict, Field

from shared.wire.model import Model

STATUS_OF_CODE = {
    "bad_request": 400,
    "upload_incomplete": 400,
    "unsupported_protocol": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "locked": 403,
    "not_found": 404,
    "unknown_type": 404,
    "method_not_allowed": 405,
    "upload_stalled": 408,
    "not_primary": 409,
    "site_exists": 409,
    "token_exists": 409,
    "webhook_exists": 409,
    "key_taken": 409,
    "foreign_primary": 409,
    "unknown_history": 409,
    "stale_primary": 409,
    "rival_primary": 409,
    "not_drained": 409,
    "not_ready": 409,
    "cannot_follow": 409,
    "blob_deleted": 410,
    "precondition_failed": 412,
    "too_large": 413,
    "unsupported_encoding": 415,
    "range_not_satisfiable": 416,
    "invalid_request": 422,
    "invalid_key": 422,
    "invalid_cursor": 422,
    "invalid_digest": 422,
    "digest_mismatch": 422,
    "broken_archive": 422,
    "too_busy": 429,
    "headers_too_large": 431,
    "internal_error": 500,
    "blob_unavailable": 503,
    "database_unavailable": 503,
    "store_unavailable": 503,
    "store_missing": 503,
    "store_foreign": 503,
    "primary_unreachable": 503,
    "failover_in_progress": 503,
    "shutting_down": 503,
    "replication_timeout": 504,
    "store_full": 507,
}
FENCE_ERRORS = ("failover_in_progress", "not_primary")


class Problem(Model):
    """An error, as in RFC 9457. Some codes add fields of their own."""

    model_config = ConfigDict(extra="allow")

    title: str
    status: int
    code: str = Field(description="Stable: programs may rely on it.")
    detail: str = Field(description="The cause, for a person.")


class GeoblobError(Exception):
    """A failure with a stable `code`, and a `detail` that names the cause and, where there is one, the next step."""

    def __init__(self, code: str, detail: str, *, status: int | None = None, **extra: Any) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail
        self.status = status or STATUS_OF_CODE.get(code, 503)
        self.extra = extra
        self.answered = status is not None
        """False if the status is only what a site would answer with."""

    def as_problem(self) -> Problem:
        title = HTTPStatus(self.status).phrase
        return Problem(title=title, status=self.status, code=self.code, detail=self.detail, **self.extra)

    @classmethod
    def from_response(cls, status: int, body: bytes) -> "GeoblobError":
        try:
            problem = Problem.model_validate_json(body)
        except ValueError:
            return cls("unexpected_response", f"Got HTTP {status} from something that is not geoblob.", status=status)
        return cls(problem.code, problem.detail, status=status, **(problem.model_extra or {}))


def printable(text: str) -> str:
    """Escape whatever a terminal, a log or PostgreSQL would take for something other than text."""
    return text if text.isprintable() else "".join(c if _is_plain(c) else ascii(c)[1:-1] for c in text)


def _is_plain(character: str) -> bool:
    """Besides what Python prints: the spaces and joiners of ordinary names, and characters newer than its tables."""
    return character.isprintable() or character in "\u200c\u200d" or unicodedata.category(character) in ("Zs", "Cn")
