"""One S3 request, and its answer."""

import re
import secrets
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import quote, unquote_to_bytes

from shared.s3 import xml
from shared.s3.errors import S3Error
from shared.wire.access import Grant
from shared.wire.forwarding import Head
from shared.wire.headers import as_header, can_be_header
from shared.wire.keys import MAX_KEY_BYTES, canonical_type

ChunkCheck = Callable[[str, str, str], None]
"""Given the kind of a body's next piece, its SHA-256 and its signature, raises unless they fit."""


class Call:
    grant: Grant
    """Set once the signature has been checked."""

    def __init__(self, head: Head, body: AsyncIterable[bytes]) -> None:
        self.head, self.method, self._body = head, head.method, body
        self.id = secrets.token_hex(8).upper()
        self.sent_headers: dict[str, str] = {}
        for name, value in head.headers:
            earlier = f"{self.sent_headers[name]}," if name in self.sent_headers else ""
            self.sent_headers[name] = earlier + value.strip(" \t")
        self.has_body = "transfer-encoding" in self.sent_headers or self.sent_headers.get("content-length", "0") != "0"
        self.is_begun = self.is_received = not self.has_body
        self.check_chunk: ChunkCheck | None = None

    async def body(self) -> AsyncIterator[bytes]:
        """The body as it was sent."""
        if not self.is_begun:
            self.is_begun = True
            async for chunk in self._body:
                yield chunk
            self.is_received = True

    @cached_property
    def parameters(self) -> list[tuple[str, str]]:
        pairs = (pair.replace("+", " ").partition("=") for pair in self.head.query.split("&") if pair)
        return [(unescaped(name), unescaped(value)) for name, _, value in pairs]

    @cached_property
    def query(self) -> dict[str, str]:
        return dict(self.parameters)

    @cached_property
    def headers(self) -> dict[str, str]:
        """With the `x-amz-*` parameters, which is where a presigned URL has its headers."""
        hoisted = {name.lower(): value for name, value in self.parameters if name.lower().startswith("x-amz-")}
        if not all(map(can_be_header, hoisted, hoisted.values())):  # else one could pose as two in a signature
            raise S3Error("InvalidArgument", "An x-amz-* parameter must be able to travel as a header.")
        return self.sent_headers | {name: as_header(value) for name, value in hoisted.items()}

    @cached_property
    def _address(self) -> tuple[str, str]:
        path = unescaped(self.head.path).removeprefix("/")
        bucket, _, key = (f"{self.head.bucket_in_host}/{path}" if self.head.bucket_in_host else path).partition("/")
        return bucket, checked_key(key)

    @property
    def bucket(self) -> str:
        return self._address[0]

    @property
    def type(self) -> str:
        return canonical_type(self.bucket)

    @property
    def key(self) -> str:
        return self._address[1]

    def url_of(self, key: str) -> str:
        """An object's address in this bucket, at the site that the caller asked."""
        path = key if self.head.bucket_in_host else f"{self.bucket}/{key}"
        return f"{self.head.scheme}://{quote(self.sent_headers.get('host', ''), safe=':[]')}/{quote(path)}"

    def number(self, name: str, default: int = 0) -> int:
        """A parameter that is a whole number."""
        return number_in(self.query[name], name) if self.query.get(name) else default


class Answer(NamedTuple):
    status: int = 200
    headers: Mapping[str, str] = {}
    body: bytes = b""
    rest: AsyncGenerator[bytes] | None = None
    """What follows `body`. Whoever gets the answer closes it."""

    @classmethod
    def of(cls, root: str, content: Any, headers: Mapping[str, str] = {}, status: int = 200) -> "Answer":
        described = {"Content-Type": "application/xml", "Cache-Control": "no-store", **headers}
        return cls(status, described, xml.document(root, content))


def unescaped(text: str) -> str:
    """Part of an address, as text."""
    try:
        result = unquote_to_bytes(text.encode("latin-1")).decode()
    except UnicodeError:
        raise S3Error("InvalidURI", "A key or parameter must be valid UTF-8.") from None
    if "\0" in result:
        raise S3Error("InvalidURI", "A key or parameter must not hold the character NUL.")
    return result


def checked_key(key: str) -> str:
    if len(key.encode()) > MAX_KEY_BYTES:
        raise S3Error("KeyTooLongError", f"A key may have at most {MAX_KEY_BYTES} bytes.")
    return key


def number_in(text: str, name: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text):
        raise S3Error("InvalidArgument", f"{name} must be a whole number that is not negative.")
    return int(text)
