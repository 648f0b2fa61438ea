"""What a client records: each request, its answer, and their times."""

from enum import StrEnum
from typing import NamedTuple


class Outcome(StrEnum):
    DONE = "done"
    NOT_FOUND = "404"
    FAILED_CONDITION = "412"
    REFUSED = "refused"
    """It was never sent, or a site has said that it takes no writes. It must have no effect."""
    LOST = "lost"
    """There was no answer, or an error that leaves open what has happened."""


class Value(NamedTuple):
    """Content that only one request ever writes."""

    name: str
    content: bytes
    etags: dict[str, str]
    """By door."""


class Request(NamedTuple):
    method: str
    """GET, HEAD, PUT, DELETE, or COMPLETE for the completion of a multipart upload."""
    type: str
    key: str
    value: Value | None = None
    if_match: Value | None = None
    if_none_match: bool = False

    @property
    def is_read(self):
        return self.method in ("GET", "HEAD")

    @property
    def kind(self):
        return self.method + (" If-Match" if self.if_match else " If-None-Match" if self.if_none_match else "")


class Answer(NamedTuple):
    outcome: Outcome
    etag: str | None = None
    content: bytes | None = None
    was_free: bool | None = None
    """Whether a write found the key without a blob, if the answer says so."""


class Record(NamedTuple):
    door: str
    site: str
    process: int
    request: Request
    called: float
    returned: float
    outcome: Outcome
    seen: str | None = None
    """The name of the value that a read got."""
    was_free: bool | None = None

    @property
    def is_answered_read(self):
        return self.request.is_read and self.outcome in (Outcome.DONE, Outcome.NOT_FOUND)

    @property
    def is_acknowledged_write(self):
        return not self.request.is_read and self.outcome == Outcome.DONE

    def __str__(self):
        request = self.request
        values = [value.name for value in (request.if_match, request.value) if value]
        words = [f"{self.called:.4f} to {self.returned:.4f}", self.door, f"at {self.site}{self.process}", request.kind]
        return " ".join([*words, *values, "->", self.seen or self.outcome])
