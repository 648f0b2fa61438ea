"""What a write's headers say about its body."""

from collections import defaultdict
from collections.abc import AsyncIterator
from datetime import UTC

from pydantic import TypeAdapter
from starlette.datastructures import Headers

from primary_service.blobs.upload import Description, Precondition, always
from shared.db.catalog import StoredBlob
from shared.web.conditions import WRITE_CONDITIONS, is_ruled_out, require_conditions
from shared.wire.blobs import DEFAULT_CONTENT_TYPE, METADATA_HEADER_PREFIX, MODIFIED_AT_HEADER, Instant
from shared.wire.digests import HEAD_DIGEST_HEADER, head_digest
from shared.wire.errors import GeoblobError
from shared.wire.keys import CONTROL_CHARACTER

_INSTANT = TypeAdapter(Instant)


def check_head(headers: Headers, type: str, key_or_prefix: str) -> None:
    if (sent := headers.get(HEAD_DIGEST_HEADER)) and sent != head_digest(type, key_or_prefix, headers.raw):
        detail = "The name or description changed on its way here. If this repeats, a proxy drops or rewrites headers."
        raise GeoblobError("digest_mismatch", detail)


def description_in(headers: Headers, max_metadata_size: int) -> Description:
    if headers.get("content-encoding", "identity").lower() != "identity":
        raise GeoblobError("unsupported_encoding", "A blob is stored as it is sent; leave out Content-Encoding.")
    if "content-range" in headers:
        raise GeoblobError("bad_request", "A blob is written whole; leave out Content-Range.")
    content_type = headers.get("content-type") or DEFAULT_CONTENT_TYPE
    if len(content_type) > 255 or not (content_type.isascii() and content_type.isprintable()):
        raise GeoblobError("invalid_request", "Content-Type must be at most 255 characters of printable ASCII.")
    try:
        modified_at = (
            _INSTANT.validate_python(time).astimezone(UTC) if (time := headers.get(MODIFIED_AT_HEADER)) else None
        )
    except ValueError:
        raise GeoblobError("invalid_request", "Geoblob-Modified-At must be an RFC 3339 time.") from None
    return Description(content_type, _metadata_in(headers, max_metadata_size), modified_at)


def _metadata_in(headers: Headers, limit: int) -> dict[str, str]:
    lines: defaultdict[str, list[str]] = defaultdict(list)
    for header, line in headers.items():
        if header.startswith(METADATA_HEADER_PREFIX):
            lines[header.removeprefix(METADATA_HEADER_PREFIX)].append(line)
    sent = {name: ", ".join(values).encode("latin-1") for name, values in lines.items()}
    if sum(len(name) + len(value) for name, value in sent.items()) > limit:
        raise GeoblobError("too_large", f"The Geoblob-Meta-* names and values may total {limit} bytes here.")
    metadata = {name: value.decode(errors="replace") for name, value in sorted(sent.items())}
    for name, value in metadata.items():
        if not name or value.encode() != sent[name] or CONTROL_CHARACTER.search(value):
            raise GeoblobError("invalid_request", "Geoblob-Meta-* needs a name, and UTF-8 without control characters.")
    return metadata


def precondition_in(headers: Headers) -> Precondition:
    def check(holder: StoredBlob | None) -> None:
        require_conditions(headers, holder)
        if is_ruled_out(headers, holder):
            raise GeoblobError("precondition_failed", "The key already holds a blob that If-None-Match rules out.")

    return check if any(name in headers for name in WRITE_CONDITIONS) else always


class DigestAtTheEnd:
    """A body that ends in the 32 bytes of its SHA-256."""

    SIZE = 32

    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks = chunks
        self._held = b""
        self.digests: dict[str, str] = {}
        """Filled in when the content has been read."""

    async def content(self) -> AsyncIterator[bytes]:
        async for chunk in self._chunks:
            if len(chunk) >= self.SIZE and self._held:
                yield self._held
                self._held = b""
            elif len(self._held) > self.SIZE:
                yield self._held[: -self.SIZE]
                self._held = self._held[-self.SIZE :]
            self._held += chunk
        if len(self._held) > self.SIZE:
            yield self._held[: -self.SIZE]
        self.digests["sha256"] = self._held[-self.SIZE :].hex()
