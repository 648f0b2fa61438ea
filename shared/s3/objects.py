"""Reading objects."""

from collections.abc import Awaitable, Callable
from datetime import UTC
from email.utils import format_datetime
from typing import Any
from uuid import UUID

from shared.db import history
from shared.db.catalog import StoredBlob
from shared.reading import begin_reading
from shared.s3.attributes import Attributes, checksum_of, etag_of, quoted
from shared.s3.call import Answer, Call, number_in
from shared.s3.checksums import Checksum
from shared.s3.conditions import is_unchanged, require_as_known
from shared.s3.errors import S3Error
from shared.s3.lock_headers import lock_headers
from shared.s3.tags import tags_as_answer
from shared.s3.versions import VERSION_HEADER, marker_headers, no_such_version, version_header, version_id, version_in
from shared.site import Site
from shared.web.conditions import wanted_range
from shared.web.download import SANDBOX
from shared.wire.errors import GeoblobError
from shared.wire.headers import METADATA_PREFIX, STORED_HEADERS
from shared.wire.keys import CONTROL_CHARACTER

REPLICATION_HEADER = "x-amz-replication-status"
MOST_LISTED = 1000

ReplicationStatus = Callable[[StoredBlob], Awaitable[str | None]]

_OF_NOT_MODIFIED = ("ETag", "Last-Modified", "Cache-Control", "Expires")


async def find(site: Site, type: str, key: str, version: str | None = None) -> StoredBlob:
    if named := version_in(version):
        return await _find_version(site, type, key, named)
    try:
        return await site.catalog.find(StoredBlob, type, key)
    except GeoblobError as error:
        if error.code not in ("not_found", "invalid_key"):
            raise
    if (await site.catalog.type_named(type)).has_versions:
        async with site.db.snapshot() as connection:
            newest = await history.newest_versions(connection, type, [key])
        if newest and newest[0].is_marker:
            raise S3Error("NoSuchKey", f"The object {key} is deleted.", marker_headers(newest[0]))
    raise no_such_key(key)


async def _find_version(site: Site, type: str, key: str, version: UUID | str) -> StoredBlob:
    if not (blob := await history.find_version(site.catalog, type, key, version)):
        raise no_such_version() if (await site.catalog.type_named(type)).has_versions else _never_had(key, version)
    if blob.is_marker:
        headers = marker_headers(blob) | {"Last-Modified": _last_modified(blob), "Allow": "DELETE"}
        raise S3Error("MethodNotAllowed", "That version is a delete marker.", headers)
    return blob


def _never_had(key: str, version: UUID | str) -> S3Error:
    return no_such_key(key) if version == history.NULL_VERSION else no_such_version()


async def named_by(site: Site, call: Call) -> StoredBlob:
    return await find(site, call.type, call.key, call.query.get("versionId"))


def no_such_key(key: str) -> S3Error:
    return S3Error("NoSuchKey", f"There is no object {key}.")


async def get(site: Site, replication_status: ReplicationStatus, call: Call) -> Answer:
    """GetObject and HeadObject."""
    blob = await named_by(site, call)
    attributes = Attributes.of(blob)
    headers = _describe(blob, attributes) | _overrides(call) | _version_of(blob, call)
    require_as_known(call.headers, blob)
    if is_unchanged(call.headers, blob):
        return Answer(304, {name: headers[name] for name in _OF_NOT_MODIFIED if name in headers})

    part, checksum = wanted_range(call.headers, etag_of(blob), blob.size), None
    if "partNumber" in call.query:
        part, checksum = _numbered_part(call, blob, attributes)
        headers |= {"x-amz-mp-parts-count": str(len(attributes.parts))} if attributes.parts else {}
    start, stop = part or (0, blob.size)
    headers["Content-Length"] = str(stop - start)
    if part:
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{blob.size}"
    if call.headers.get("x-amz-checksum-mode", "").upper() == "ENABLED":
        whole = checksum_of(blob)
        if checksum or stop - start == blob.size:
            headers |= (checksum or whole).header | {"x-amz-checksum-type": whole.type}
    if status := await replication_status(blob):
        headers[REPLICATION_HEADER] = status

    if call.method == "HEAD":
        return Answer(206 if part else 200, headers)
    headers["Geoblob-Site"], first, rest = await begin_reading(site, blob, start, stop)
    if is_whole := len(first) == stop - start:
        await rest.aclose()
    return Answer(206 if part else 200, headers, first, None if is_whole else rest)


async def get_attributes(site: Site, call: Call) -> Answer:
    blob = await named_by(site, call)
    checksum = checksum_of(blob)
    known = {
        "ETag": etag_of(blob),
        "Checksum": checksum.elements,
        "ObjectParts": _parts_page(call, Attributes.of(blob), checksum),
        "StorageClass": "STANDARD",
        "ObjectSize": blob.size,
    }
    asked = {name.strip() for name in call.headers.get("x-amz-object-attributes", "").split(",")}
    if not asked <= known.keys():
        raise S3Error("InvalidArgument", f"x-amz-object-attributes must name some of {', '.join(known)}.")
    content = {name: value for name, value in known.items() if name in asked}
    headers = {"Last-Modified": _last_modified(blob), **_version_of(blob, call)}
    return Answer.of("GetObjectAttributesResponse", content, headers)


async def get_tagging(site: Site, call: Call) -> Answer:
    blob = await named_by(site, call)
    answer = tags_as_answer(Attributes.of(blob).tags)
    return answer._replace(headers={**answer.headers, **_version_of(blob, call)})


def _version_of(blob: StoredBlob, call: Call) -> dict[str, str]:
    return {VERSION_HEADER: version_id(blob)} if call.query.get("versionId") else version_header(blob)


def _describe(blob: StoredBlob, attributes: Attributes) -> dict[str, str]:
    return {
        "Content-Type": blob.content_type,
        "ETag": quoted(etag_of(blob)),
        "Last-Modified": _last_modified(blob),
        "Accept-Ranges": "bytes",
        "Geoblob-Id": str(blob.id),
        **SANDBOX,
        **{name.title(): value for name, value in attributes.headers.items()},
        **{METADATA_PREFIX + name: value for name, value in blob.metadata.items()},
        **({"x-amz-tagging-count": str(len(attributes.tags))} if attributes.tags else {}),
        **lock_headers(blob),
    }


def _last_modified(blob: StoredBlob) -> str:
    return format_datetime(blob.changed_at.astimezone(UTC), usegmt=True)


def _overrides(call: Call) -> dict[str, str]:
    given = {name.title(): call.query.get(f"response-{name}", "") for name in ("content-type", *STORED_HEADERS)}
    if any(map(CONTROL_CHARACTER.search, given.values())):
        raise S3Error("InvalidArgument", "A response-* parameter must not hold a control character.")
    return {name: value for name, value in given.items() if value}


def _numbered_part(
    call: Call, blob: StoredBlob, attributes: Attributes
) -> tuple[tuple[int, int] | None, Checksum | None]:
    """The range and the checksum of the part that is asked for. An object that was uploaded whole is its only part."""
    parts, number = attributes.parts or [(blob.size, None)], call.number("partNumber")
    if "range" in call.headers:
        raise S3Error("InvalidRequest", "Give either Range or partNumber.")
    if not 1 <= number <= len(parts):
        raise S3Error("InvalidPart", f"The object's parts are 1 to {len(parts)}.")
    start, (size, value) = sum(size for size, _ in parts[: number - 1]), parts[number - 1]
    if blob.size and not size:
        raise S3Error("InvalidRange", "That part is empty.")
    checksum = Checksum(attributes.checksum.algorithm, value) if attributes.checksum and value else None
    return (start, start + size) if size else None, checksum


def _parts_page(call: Call, attributes: Attributes, checksum: Checksum) -> dict[str, Any] | None:
    if not attributes.parts:
        return None
    after, most = (
        number_in(call.headers.get(name, default), name)
        for name, default in (("x-amz-part-number-marker", "0"), ("x-amz-max-parts", str(MOST_LISTED)))
    )
    page = attributes.parts[after : after + most]
    listed = [
        {"PartNumber": number, "Size": size, **(Checksum(checksum.algorithm, value).element if value else {})}
        for number, (size, value) in enumerate(page, after + 1)
    ]
    return {
        "PartsCount": len(attributes.parts),
        "PartNumberMarker": after,
        "NextPartNumberMarker": after + len(page),
        "MaxParts": most,
        "IsTruncated": after + most < len(attributes.parts),
        "Part": listed,
    }
