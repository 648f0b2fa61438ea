"""Copying objects."""

from datetime import UTC, datetime

from primary_service.blobs.put import Writer
from primary_service.blobs.upload import Description, Upload
from primary_service.s3.writes import (
    acknowledged,
    as_s3_write,
    description_in,
    lock_asked,
    precondition_of,
    with_attributes,
)
from primary_service.site import Primary
from shared.db.catalog import StoredBlob
from shared.s3 import objects
from shared.s3.attributes import Attributes, etag_of, quoted
from shared.s3.call import Answer, Call, checked_key, unescaped
from shared.s3.checksums import FULL_OBJECT, Checksum, algorithm_named
from shared.s3.conditions import is_unchanged, require_as_known
from shared.s3.errors import S3Error
from shared.s3.tags import tags_in_header
from shared.s3.versions import version_header
from shared.store.drafts import Draft
from shared.wire.keys import canonical_type
from shared.wire.locks import Lock

_OF_SOURCE = "x-amz-copy-source-"
SOURCE_VERSION_HEADER = f"{_OF_SOURCE}version-id"


async def copy(writer: Writer, call: Call) -> Answer:
    site, headers = writer.site, call.headers
    source = await source_of(site, call)
    known = Attributes.of(source)
    algorithm = (named := headers.get("x-amz-checksum-algorithm")) and algorithm_named(named)
    is_itself = (source.type, source.key) == (call.type, call.key)
    if replaces := _replaces(call, "x-amz-metadata-directive"):
        description = description_in(site, headers)
    else:
        file = known.file
        if file and not is_itself:  # a copy is no hard link of its source's other names
            file = {name: value for name, value in file.items() if name != "same_as"}
        kept = {"headers": known.headers, "file": file}
        description = Description(source.content_type, source.metadata, source.modified_at, kept)
    lock = await lock_asked(site, call)
    changes = replaces or algorithm or "x-amz-storage-class" in headers or lock != Lock()
    if is_itself and not (changes or "?versionId=" in headers["x-amz-copy-source"]):
        raise S3Error("InvalidRequest", "A copy onto itself must change something, such as the metadata.")
    tags = tags_in_header(headers) if _replaces(call, "x-amz-tagging-directive") else known.tags
    stays = is_itself and not (await site.catalog.type_named(call.type)).has_versions
    copy_of = known.copy_of if stays else str(source.id)
    description = with_attributes(
        description, etag=known.etag, checksum=known.checksum, parts=known.parts, tags=tags, copy_of=copy_of
    )

    def with_new_checksum(draft: Draft) -> Description:
        parts = [(size, None) for size, _ in known.parts]
        return with_attributes(description, checksum=Checksum.among(draft.digests, algorithm or ""), parts=parts)

    upload = Upload(call.key, description, source.size, {"sha256": source.sha256}, precondition_of(call))
    if algorithm and not (
        known.checksum and (known.checksum.algorithm, known.checksum.type) == (algorithm, FULL_OBJECT)
    ):
        upload = upload._replace(algorithms=[algorithm], seal=with_new_checksum)
    blob = await acknowledged(
        site, await writer.copy(call.type, as_s3_write(call, upload, lock), source, call.grant.name)
    )
    checksum = Attributes.of(blob).checksum
    result = {"ETag": quoted(etag_of(blob)), "LastModified": datetime.now(UTC)}
    versions = version_header(blob) | version_header(source, SOURCE_VERSION_HEADER)
    return Answer.of("CopyObjectResult", result | (checksum.elements if checksum else {}), versions)


async def source_of(site: Primary, call: Call) -> StoredBlob:
    """The blob to copy from, if the caller may read it and its conditions hold."""
    address, _, version = call.headers["x-amz-copy-source"].partition("?versionId=")
    bucket, _, key = unescaped(address.replace("+", " ")).removeprefix("/").partition("/")
    if not (bucket and key):
        raise S3Error("InvalidArgument", "x-amz-copy-source must look like BUCKET/KEY.")
    call.grant.require(bucket, key)
    source = await objects.find(site, canonical_type(bucket), checked_key(key), unescaped(version))
    require_as_known(call.headers, source, _OF_SOURCE)
    if is_unchanged(call.headers, source, _OF_SOURCE):
        raise S3Error("PreconditionFailed", "The source is unchanged, by if-none-match or if-modified-since.")
    return source


def _replaces(call: Call, header: str) -> bool:
    if (directive := call.headers.get(header, "COPY").upper()) not in ("COPY", "REPLACE"):
        raise S3Error("InvalidArgument", f"{header} must be COPY or REPLACE.")
    return directive == "REPLACE"
