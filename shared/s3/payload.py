"""A request's content, and all that the request claims about it."""

import base64
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from xml.etree.ElementTree import Element

from shared.s3 import checksums, chunks, xml
from shared.s3.call import Call, number_in
from shared.s3.checksums import Checksum
from shared.s3.errors import S3Error
from shared.s3.signatures.v4 import ALGORITHM, PAYLOAD_HEADER, UNSIGNED
from shared.store.hashing import Hasher
from shared.streams import read_all
from shared.tasks import in_thread
from shared.units import format_size

_SIGNED_CHUNKS = (f"STREAMING-{ALGORITHM}-PAYLOAD", f"STREAMING-{ALGORITHM}-PAYLOAD-TRAILER")
_UNSIGNED_CHUNKS = "STREAMING-UNSIGNED-PAYLOAD-TRAILER"
_SHA256 = re.compile("[0-9a-fA-F]{64}")
_CRC32_OF_NOTHING = "AAAAAA=="


class Claims:
    """The digests that headers give for some content."""

    def __init__(self, headers: Mapping[str, str]) -> None:
        self._md5 = _md5_in(headers["content-md5"]) if "content-md5" in headers else None
        signed = headers.get(PAYLOAD_HEADER, "")
        self._sha256 = signed.lower() if _SHA256.fullmatch(signed) else None
        self._claimed, self._trailer = checksums.claimed_in(headers), headers.get("x-amz-trailer", "").lower()
        if self._claimed and self._trailer:
            raise S3Error("InvalidRequest", "A checksum goes in a header or in the trailer, but not in both.")
        named = self._trailer or headers.get("x-amz-sdk-checksum-algorithm") or headers.get("x-amz-checksum-algorithm")
        self.algorithm = self._claimed.algorithm if self._claimed else named and checksums.algorithm_named(named)
        self.algorithms = {"md5", "sha256", *filter(None, [self.algorithm])}
        self.trailers: dict[str, str] = {}

    def check(self, digests: Mapping[str, str]) -> Checksum | None:
        """Raise unless the content's digests are as claimed. Returns the checksum that the caller chose, if any."""
        if self._sha256 not in (None, digests["sha256"]):
            raise S3Error("XAmzContentSHA256Mismatch", f"The body does not match {PAYLOAD_HEADER}. Nothing was stored.")
        if self._md5 not in (None, digests["md5"]):
            raise S3Error("BadDigest", "The body does not match Content-MD5. Nothing was stored.")
        if [*self.trailers] != [*filter(None, [self._trailer])]:
            raise S3Error("MalformedTrailerError", "The body's trailer is not the one that x-amz-trailer names.")
        if not self.algorithm:
            return None
        actual = Checksum.among(digests, self.algorithm)
        if claimed := self._claimed or checksums.claimed_in(self.trailers):
            actual.require(claimed.value)
        return actual


class Payload:
    def __init__(self, call: Call, limit: int, *, has_own_checksum: bool = True) -> None:
        """Without `has_own_checksum`, the `x-amz-checksum-*` headers are about something else."""
        self._call, self._limit = call, limit
        headers = dict(call.headers)
        # The JavaScript SDK presigns every PUT with the checksum of an empty body, which S3 lets pass.
        if not has_own_checksum or call.query.get("x-amz-checksum-crc32") == _CRC32_OF_NOTHING:
            headers = {name: value for name, value in headers.items() if "-checksum-" not in name}
        self.claims = Claims(headers)
        self._form = headers.get(PAYLOAD_HEADER, UNSIGNED)
        self._is_chunked = self._form in (*_SIGNED_CHUNKS, _UNSIGNED_CHUNKS)
        if not (self._is_chunked or self._form == UNSIGNED or _SHA256.fullmatch(self._form)):
            raise S3Error(
                "InvalidArgument", f"{PAYLOAD_HEADER} must be a SHA-256 in hex, {UNSIGNED} or a STREAMING form."
            )
        if self._form in _SIGNED_CHUNKS and not call.check_chunk:
            raise S3Error("InvalidRequest", "Signed chunks need a signature of version 4.")
        length = "x-amz-decoded-content-length" if self._is_chunked else "content-length"
        self.size = number_in(headers[length], length) if length in headers else None
        require_within(self.size or 0, limit)

    async def content(self) -> AsyncIterator[bytes]:
        """It ends normally only if all of it has arrived. Its digests are then for `claims` to check."""
        body, size = self._call.body(), 0
        if self._is_chunked:
            check = self._call.check_chunk if self._form in _SIGNED_CHUNKS else None
            body = chunks.decode(body, check, self.claims.trailers)
        async for chunk in body:
            require_within(size := size + len(chunk), self._limit)
            if self.size is not None and size > self.size:
                raise S3Error("IncompleteBody", f"The body has more than the {self.size} bytes that were declared.")
            yield chunk
        if self.size not in (None, size):
            raise S3Error("IncompleteBody", f"The body has {size} bytes, but {self.size} were declared.")


def content_of(call: Call, limit: int) -> Payload:
    """The bytes of an object or a part. With no length at all, a proxy may have lost them."""
    if not {"content-length", "transfer-encoding"} & call.sent_headers.keys():
        raise S3Error("MissingContentLength", "An upload needs Content-Length.")
    return Payload(call, limit)


async def document_in(call: Call, root: str, *, has_own_checksum: bool = True) -> Element:
    try:
        payload = Payload(call, xml.MAX_SIZE, has_own_checksum=has_own_checksum)
        content = await read_all(payload.content())
    except S3Error as error:
        raise S3Error("MaxMessageLengthExceeded", error.detail) if error.code == "EntityTooLarge" else error from None

    def parse() -> Element:
        (hasher := Hasher(payload.claims.algorithms)).update(content)
        payload.claims.check(hasher.hexdigests())
        return xml.parse(content, root)

    return await in_thread(parse)


def require_within(size: int, limit: int) -> None:
    if size > limit:
        raise S3Error("EntityTooLarge", f"This may be at most {format_size(limit)}.")


def _md5_in(header: str) -> str:
    with suppress(ValueError):
        if len(digest := base64.b64decode(header, validate=True)) == 16:
            return digest.hex()
    raise S3Error("InvalidDigest", "Content-MD5 must be 16 bytes in base64.")
