"""A place in a bucket, and the objects there."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple, Self
from urllib.parse import unquote_plus

from geoblob.client.buckets.connection import Connection, Refused
from geoblob.client.retries import Retries
from shared.units import to_microseconds
from shared.wire.blobs import DEFAULT_CONTENT_TYPE
from shared.wire.errors import GeoblobError
from shared.wire.headers import METADATA_PREFIX, STORED_HEADERS

SHA256_METADATA = "geoblob-sha256"
"""On an object that was uploaded in parts, the SHA-256 of the whole, which S3 does not keep."""


class Object(NamedTuple):
    key: str
    size: int
    etag: str
    microseconds: int


class Place(NamedTuple):
    bucket: str
    path: str

    @classmethod
    def parse(cls, url: str) -> Self:
        if not (found := re.fullmatch(r"s3://(\w[\w.-]*)(?:/(.*))?", url, re.ASCII | re.IGNORECASE | re.DOTALL)):
            detail = "Expected s3://BUCKET or s3://BUCKET/PREFIX. The server's address goes in AWS_ENDPOINT_URL."
            raise GeoblobError("invalid_setting", detail)
        return cls(found[1], found[2] or "")

    @property
    def folder(self) -> str:
        """What the keys in it start with. Like a prefix of geoblob's, it is made of whole segments."""
        return self.path if not self.path or self.path.endswith("/") else f"{self.path}/"

    def url_of(self, key: str) -> str:
        return f"s3://{self.bucket}/{key}"


def pages_of(connection: Connection, start: str, retry: Retries) -> Iterator[list[Object]]:
    """The objects whose keys start so. Not every server lists them in byte order."""
    query: dict[str, object] = {"list-type": 2, "prefix": start, "encoding-type": "url", "max-keys": 1000}
    while True:
        try:
            page = retry(lambda: connection.request("GET", query=query).document())
        except Refused as refusal:
            raise GeoblobError("bucket_refused", f"Cannot list s3://{connection.bucket}/{start}. {refusal}") from None
        decode = unquote_plus if page.findtext("EncodingType") == "url" else str
        try:
            objects = [
                Object(
                    decode(entry.findtext("Key", "")),
                    int(entry.findtext("Size", "")),
                    entry.findtext("ETag", "").strip('"'),
                    to_microseconds(datetime.fromisoformat(entry.findtext("LastModified", ""))),
                )
                for entry in page.iterfind("Contents")
            ]
            token, goes_on = page.findtext("NextContinuationToken"), page.findtext("IsTruncated") == "true"
            if page.tag != "ListBucketResult" or (goes_on and token in (None, "", query.get("continuation-token"))):
                raise ValueError
        except (ValueError, TypeError):
            raise GeoblobError("unexpected_response", "The bucket's server sent a listing that is not S3's.") from None
        yield [each for each in objects if each.key.startswith(start)]
        if not goes_on:
            return
        query["continuation-token"] = token


class Description(NamedTuple):
    """What an object and a blob both have besides their bytes."""

    content_type: str
    metadata: dict[str, str]
    headers: dict[str, str]

    @classmethod
    def of(cls, headers: dict[str, str]) -> Self:
        metadata = {
            name.removeprefix(METADATA_PREFIX): _as_text(value)
            for name, value in sorted(headers.items())
            if name.startswith(METADATA_PREFIX) and name != METADATA_PREFIX + SHA256_METADATA
        }
        stored = {name: _as_text(headers[name]) for name in STORED_HEADERS if headers.get(name)}
        return cls(headers.get("content-type") or DEFAULT_CONTENT_TYPE, metadata, stored)

    def as_headers(self) -> dict[str, str]:
        metadata = {METADATA_PREFIX + name: value for name, value in self.metadata.items()}
        return {"content-type": self.content_type, **self.headers, **metadata}


def _as_text(value: str) -> str:
    """A header's bytes as UTF-8, or else as the Latin-1 that they were read as."""
    with suppress(UnicodeError):
        return value.encode("latin-1").decode()
    return value
