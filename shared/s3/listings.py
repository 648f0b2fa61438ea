"""Listing a bucket's objects, in S3's three forms."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, Generic, TypeVar
from urllib.parse import quote
from uuid import UUID

from shared.db import history
from shared.db.cursors import decode_cursor, encode_cursor
from shared.db.engine import AnyRow
from shared.db.history import Entry
from shared.db.key_walk import KeyRange, walk_keys
from shared.s3.attributes import etag_for, etag_of, quoted
from shared.s3.call import Answer, Call
from shared.s3.errors import S3Error
from shared.s3.objects import MOST_LISTED
from shared.s3.operations import OWNER
from shared.s3.versions import version_id, version_in
from shared.site import Site

Row = TypeVar("Row", AnyRow, Entry)

_ORDER = ("key",)


class Listing(Generic[Row]):
    """One page, of objects, versions or uploads."""

    def __init__(self, call: Call, after: str, limit: str = "max-keys") -> None:
        self._encoding = call.query.get("encoding-type") or None
        if self._encoding not in (None, "url"):
            raise S3Error("InvalidArgument", "encoding-type must be url.")
        self.keys = KeyRange(call.query.get("prefix", ""), call.query.get("delimiter", ""), after, call.grant.prefix)
        call.grant.require(call.type, self.keys.prefix)
        self.most = min(call.number(limit, MOST_LISTED), MOST_LISTED)
        self.rows: list[Row] = []
        self.groups: list[str] = []
        self.last: str | None = None
        """The key or group after which the next page starts, if there is one."""

    def take(self, found: Sequence[Row]) -> None:
        """Sort up to `most` rows into those that are listed and groups. One more shows that there is a next page."""
        for row in found[: self.most]:
            if not (group := self.keys.group_of(row.key)):
                self.rows.append(row)
            elif group not in self.groups[-1:]:
                self.groups.append(group)
            if len(found) > self.most:
                self.last = group or row.key

    def encoded(self, text: str | None) -> str | None:
        return quote(text) if text and self._encoding else text

    def answer(self, root: str, **content: Any) -> Answer:
        common = {
            "Prefix": self.encoded(self.keys.prefix),
            "Delimiter": self.encoded(self.keys.delimiter or None),
            "EncodingType": self._encoding,
            "IsTruncated": self.last is not None,
        }
        return Answer.of(
            root, common | content | {"CommonPrefixes": [{"Prefix": self.encoded(group)} for group in self.groups]}
        )


async def list_v1(site: Site, call: Call) -> Answer:
    page = await _page(site, call, marker := call.query.get("marker", ""))
    return page.answer(
        "ListBucketResult",
        Name=call.bucket,
        MaxKeys=page.most,
        Marker=page.encoded(marker),
        NextMarker=page.encoded(page.last),
        Contents=_entries(page, Owner=OWNER),
    )


async def list_v2(site: Site, call: Call) -> Answer:
    token, start_after = call.query.get("continuation-token"), call.query.get("start-after")
    page = await _page(site, call, str(decode_cursor(token, _ORDER)[0]) if token else start_after or "")
    return page.answer(
        "ListBucketResult",
        Name=call.bucket,
        MaxKeys=page.most,
        KeyCount=len(page.rows) + len(page.groups),
        StartAfter=page.encoded(start_after),
        ContinuationToken=token,
        NextContinuationToken=page.last and encode_cursor(SimpleNamespace(key=page.last), _ORDER),
        Contents=_entries(page, **({"Owner": OWNER} if call.query.get("fetch-owner", "").lower() == "true" else {})),
    )


async def list_versions(site: Site, call: Call) -> Answer:
    marker, version_marker = call.query.get("key-marker", ""), call.query.get("version-id-marker", "")
    if version_marker and not marker:
        raise S3Error("InvalidArgument", "version-id-marker needs a key-marker.")
    page: Listing[Entry] = Listing(call, marker)
    await site.catalog.type_named(call.type)
    after = await _id_of(site, call.type, marker, version_marker)
    page.take(found := await history.entries(site.db, call.type, page.keys, after, page.most + 1))
    earlier_keys = [marker, *(entry.key for entry in page.rows)]
    return page.answer(
        "ListVersionsResult",
        Name=call.bucket,
        MaxKeys=page.most,
        KeyMarker=page.encoded(marker),
        VersionIdMarker=version_marker,
        NextKeyMarker=page.encoded(page.last),
        NextVersionIdMarker=page.last and str(found[page.most - 1].id),
        **{"": [_version(page, entry, entry.key != key) for entry, key in zip(page.rows, earlier_keys, strict=False)]},
    )


async def _id_of(site: Site, type: str, key: str, version: str) -> UUID | None:
    try:
        named = version_in(version)
    except S3Error:
        raise S3Error("InvalidArgument", "version-id-marker is not a version's id.") from None
    if not isinstance(named, str):
        return named
    blob = await history.find_version(site.catalog, type, key, named)
    return blob.id if blob else None


def _version(page: Listing[Entry], entry: Entry, is_first: bool) -> dict[str, Any]:
    common = {
        "Key": page.encoded(entry.key),
        "VersionId": version_id(entry),
        "IsLatest": not entry.deleted_at or (is_first and entry.is_marker),
        "LastModified": entry.live_since if entry.deleted_at else entry.changed_at,
        "Owner": OWNER,
    }
    if entry.is_marker:
        return {"DeleteMarker": common}
    return {"Version": common | {"ETag": quoted(etag_of(entry)), "Size": entry.size, "StorageClass": "STANDARD"}}


async def _page(site: Site, call: Call, after: str) -> Listing[AnyRow]:
    page: Listing[AnyRow] = Listing(call, after)
    await site.catalog.check_type(call.type)
    if not (found := await walk_keys(site.db, call.type, page.keys, page.most + 1)):
        await site.catalog.type_named(call.type)
        if not await site.confirm_absence(f"anything under {call.type}/{page.keys.prefix}"):
            found = await walk_keys(site.db, call.type, page.keys, page.most + 1)
    page.take(found)
    return page


def _entries(page: Listing[AnyRow], **more: Any) -> list[dict[str, Any]]:
    return [
        {
            "Key": page.encoded(key),
            "LastModified": changed_at,
            "ETag": quoted(etag_for(etag, sha256)),
            "Size": size,
            "StorageClass": "STANDARD",
            **more,
        }
        for key, size, changed_at, etag, sha256 in page.rows
    ]
