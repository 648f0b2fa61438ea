"""CompleteMultipartUpload."""

from collections.abc import Sequence
from contextlib import aclosing
from xml.etree.ElementTree import Element

from primary_service.blobs import multipart
from primary_service.blobs.multipart import PartLost
from primary_service.blobs.put import Writer
from primary_service.blobs.upload import Description, Upload, UploadGone, Written
from primary_service.s3.multipart import Begun, begun
from primary_service.s3.writes import (
    acknowledged,
    as_s3_write,
    lock_asked,
    precondition_of,
    raised_to_default,
    with_attributes,
)
from primary_service.site import Primary
from shared.db import uploads
from shared.db.catalog import StoredBlob
from shared.db.uploads import Part
from shared.s3 import checksums, xml
from shared.s3.attributes import Attributes, etag_of, quoted
from shared.s3.call import Answer, Call, number_in
from shared.s3.checksums import COMPOSITE, FULL_OBJECT, Checksum
from shared.s3.errors import S3Error
from shared.s3.payload import document_in, require_within
from shared.s3.versions import version_header
from shared.wire.errors import GeoblobError

_SMALLEST_PART = 5 * 2**20


async def complete(writer: Writer, call: Call) -> Answer:
    site = writer.site
    request = await document_in(call, "CompleteMultipartUpload", has_own_checksum=False)
    if not (listed := request.findall("Part")):
        raise S3Error("MalformedXML", "The request names no part.")
    try:
        written = await _join(writer, call, await begun(site, call), listed)
    except GeoblobError as error:
        # An earlier try, whose answer was lost, may have made the object, and even be removing the parts right now.
        is_explicable = isinstance(error, UploadGone | PartLost) or error.code in ("PreconditionFailed", "InvalidPart")
        if not (is_explicable and (earlier := await _made_earlier(site, call))):
            raise
        written = earlier
    site.to_purge.wake()
    blob = await acknowledged(site, written)
    checksum = Attributes.of(blob).checksum
    result = {
        "Location": call.url_of(call.key),
        "Bucket": call.bucket,
        "Key": call.key,
        "ETag": quoted(etag_of(blob)),
    }
    result |= checksum.elements if checksum else {}
    return Answer.of("CompleteMultipartUploadResult", result, version_header(blob))


async def _made_earlier(site: Primary, call: Call) -> Written | None:
    holder = await site.catalog.live(StoredBlob, call.type, call.key)
    if holder and Attributes.of(holder).upload_id == call.query["uploadId"]:
        return Written(holder, False, (await site.catalog.type_named(call.type)).wait_for_copies)
    return None


async def _join(writer: Writer, call: Call, begun: Begun, listed: list[Element]) -> Written:
    site = writer.site
    parts = _chosen_parts(listed, await uploads.parts_of(site.db, begun.id))
    require_within(size := sum(part.size for part in parts), site.settings.max_blob_size)
    if call.headers.get("x-amz-mp-object-size", str(size)) != str(size):
        raise S3Error("InvalidRequest", f"The parts total {size} bytes, which is not x-amz-mp-object-size.")
    sources = await multipart.sources_of(site, parts)
    original = next((source for source in sources.values() if multipart.are_all_of(source, parts)), None)
    upload = _upload_of(call, begun, parts, original)._replace(
        size=size, check=precondition_of(call), completes=begun.id
    )
    late_lock = await lock_asked(site, call)
    lock = late_lock.model_copy(update=begun.lock.model_dump(exclude_defaults=True))
    upload = as_s3_write(call, upload, await raised_to_default(site, call, lock))
    if original:
        return await writer.copy(call.type, upload, original, call.grant.name)
    async with aclosing(multipart.joined(site, parts, sources)) as content:
        return await writer.put(call.type, upload, content, call.grant.name)


def _upload_of(call: Call, begun: Begun, parts: Sequence[Part], original: StoredBlob | None) -> Upload:
    digests, claimed = [part.digests for part in parts], checksums.claimed_in(call.headers)
    algorithm = begun.algorithm or (claimed and claimed.algorithm)
    if claimed and claimed.algorithm != algorithm:
        raise S3Error("InvalidRequest", "The checksum is not of the algorithm that the upload was begun with.")
    type = begun.checksum_type or FULL_OBJECT
    if algorithm and (call.headers.get("x-amz-checksum-type") or type).upper() != type:
        raise S3Error("BadDigest", f"The upload's checksum type is {type}, which is not x-amz-checksum-type.")
    description = with_attributes(
        begun.description,
        etag=f"{checksums.digest_of_digests(digests, 'md5')}-{len(parts)}",
        parts=[(part.size, (own := begun.checksum_of(part)) and own.value) for part in parts],
        upload_id=begun.id.hex,
        copy_of=original and str(original.id),
    )

    def with_checksum(checksum: Checksum) -> Description:
        if claimed:
            checksum.require(claimed.value)
        return with_attributes(description, checksum=checksum)

    if not algorithm:
        return Upload(call.key, description)
    if type == COMPOSITE:
        return Upload(call.key, with_checksum(Checksum.of_parts(digests, algorithm)))
    return Upload(
        call.key, algorithms=[algorithm], seal=lambda draft: with_checksum(Checksum.among(draft.digests, algorithm))
    )


def _chosen_parts(listed: list[Element], stored: Sequence[Part]) -> list[Part]:
    numbered = [(number_in(xml.required(each, "PartNumber").strip(), "PartNumber"), each) for each in listed]
    if (numbers := [number for number, _ in numbered]) != sorted(numbers):
        raise S3Error("InvalidPartOrder", "The parts must be named in rising order.")
    known = {part.number: part for part in stored}
    parts = [_as_named(number, element, known.get(number)) for number, element in dict(numbered).items()]
    if small := next((part for part in parts[:-1] if part.size < _SMALLEST_PART), None):
        raise S3Error("EntityTooSmall", f"Part {small.number} has {small.size} bytes. Each but the last needs 5 MiB.")
    return parts


def _as_named(number: int, element: Element, part: Part | None) -> Part:
    if not part or xml.required(element, "ETag").strip().strip('"') != part.digests["md5"]:
        raise S3Error("InvalidPart", f"There is no part {number} with that ETag.")
    for algorithm in checksums.ALGORITHMS:
        claimed = element.findtext(checksums.element_name(algorithm), "").strip()
        if claimed and (algorithm not in part.digests or Checksum.among(part.digests, algorithm).value != claimed):
            raise S3Error("InvalidPart", f"Part {number} was not uploaded with that {algorithm.upper()}.")
    return part
