"""Writing one blob as an object. The object appears only if all of its bytes are the blob's."""

import base64
import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode
from xml.sax.saxutils import escape

from geoblob.client.bodies import Repeatable
from geoblob.client.buckets.checks import md5_in
from geoblob.client.buckets.connection import UNSIGNED, Answer, Connection
from geoblob.client.buckets.place import SHA256_METADATA, Description
from geoblob.client.chunks import digest_of, hashed
from geoblob.client.retries import Retries
from geoblob.client.target.regular import WRONG_BYTES, Read
from shared.files import FileTrouble
from shared.wire.blobs import Blob
from shared.wire.errors import GeoblobError
from shared.wire.headers import METADATA_PREFIX

IN_PARTS_FROM = 2**30
PART_SIZE = 2**27

_MOST_PARTS = 10_000
_DAMAGED = "It was damaged on its way to the bucket."


def description_of(blob: Blob) -> Description:
    return Description(blob.content_type, blob.metadata, blob.attributes.get("headers", {}))


def sha256_in(headers: dict[str, str]) -> str | None:
    """What an object's headers say that its SHA-256 is."""
    with suppress(KeyError, ValueError):
        if headers.get("x-amz-checksum-type") != "COMPOSITE":
            return base64.b64decode(headers["x-amz-checksum-sha256"], validate=True).hex()
    return headers.get(METADATA_PREFIX + SHA256_METADATA)


class Writing:
    def __init__(self, connection: Connection, retry: Retries, blob: Blob, key: str, read: Read) -> None:
        self._connection, self._retry, self._blob, self._key, self._read = connection, retry, blob, key, read
        self._headers = description_of(blob).as_headers()
        if tags := blob.attributes.get("tags"):
            self._headers["x-amz-tagging"] = urlencode(tags, quote_via=quote)

    def put(self, content: bytes | None) -> None:
        """Upload the blob. `content` is its bytes, if they have been read and checked already."""
        blob = self._blob
        if blob.size >= IN_PARTS_FROM:
            return self._put_in_parts()
        checksum = base64.b64encode(bytes.fromhex(blob.sha256)).decode()
        headers = self._headers | {"content-length": str(blob.size), "x-amz-checksum-sha256": checksum}
        body = content or Repeatable(partial(self._piece, 0, blob.size, hashlib.sha256()))
        # A server that checks the header need not hash the same bytes again for the signature.
        signed = UNSIGNED if self._connection.checks_sha256 else blob.sha256
        (answer := self._request("PUT", {}, headers, body if blob.size else b"", signed)).body.drain_conn()
        if answer.headers.get("x-amz-checksum-sha256") == checksum:
            self._connection.checks_sha256 = True
        elif not _has_etag_of(answer, lambda: digest_of("md5", [content] if content else self._read(0))):
            self._request("DELETE", {}).body.drain_conn()
            raise FileTrouble(_DAMAGED)
        return None

    def _put_in_parts(self) -> None:
        headers = self._headers | {METADATA_PREFIX + SHA256_METADATA: self._blob.sha256}
        upload = {"uploadId": self._request("POST", {"uploads": ""}, headers).document().findtext("UploadId", "")}
        try:
            parts = "".join(self._parts(upload))
            document = f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>".encode()
            length = {"content-length": str(len(document))}
            result = self._request("POST", upload, length, document, hashlib.sha256(document).hexdigest()).document()
            if result.tag == "Error":
                raise FileTrouble(f"The bucket's server could not join its parts: {result.findtext('Code')}.")
        except BaseException:
            with suppress(FileTrouble, GeoblobError):
                self._connection.request("DELETE", self._key, upload).body.drain_conn()
            raise

    def _parts(self, upload: dict[str, str]) -> Iterator[str]:
        size, self._whole = self._blob.size, hashlib.sha256()
        step = max(PART_SIZE, -(-size // _MOST_PARTS))
        for number, start in enumerate(range(0, size, step), 1):
            stop, before = min(start + step, size), self._whole
            body = Repeatable(partial(self._part, start, stop, before))
            answer = self._request(
                "PUT", upload | {"partNumber": str(number)}, {"content-length": str(stop - start)}, body
            )
            answer.body.drain_conn()
            if not _has_etag_of(answer, self._md5.hexdigest):
                raise FileTrouble(_DAMAGED)
            yield f"<Part><PartNumber>{number}</PartNumber><ETag>{escape(answer.headers.get('etag', ''))}</ETag></Part>"

    def _part(self, start: int, stop: int, before: "hashlib._Hash") -> Iterator[bytes]:
        self._md5 = hashlib.md5(usedforsecurity=False)
        return hashed(self._piece(start, stop, before), self._md5)

    def _piece(self, start: int, stop: int, before: "hashlib._Hash") -> Iterator[bytes]:
        """A range of the blob. `before` has hashed the earlier bytes. The blob's end comes only if all are right."""
        whole = self._whole = before.copy()
        for chunk in self._read(start):
            whole.update(piece := chunk[: stop - start])
            if (start := start + len(piece)) == self._blob.size and whole.hexdigest() != self._blob.sha256:
                raise FileTrouble(WRONG_BYTES)
            yield piece
            if start == stop:
                return

    def _request(self, method: str, query: dict[str, str], *more: Any) -> Answer:
        return self._retry(lambda: self._connection.request(method, self._key, query, *more))


def _has_etag_of(answer: Answer, md5: Callable[[], str]) -> bool:
    """Whether the ETag, if it is an MD5, is this one."""
    offer = md5_in(answer.headers)
    return not offer or offer.parts is not None or offer.digest == md5()
