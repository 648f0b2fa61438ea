"""Multipart uploads, up to their completion."""

import hashlib
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple
from uuid import UUID

from primary_service.blobs import multipart
from primary_service.blobs.upload import Description, UploadGone
from primary_service.s3.copying import SOURCE_VERSION_HEADER, source_of
from primary_service.s3.writes import description_in, lock_asked
from primary_service.site import Primary
from shared.db import uploads
from shared.db.engine import AnyRow
from shared.db.uploads import Part
from shared.reading import chunks_of
from shared.s3.attributes import quoted
from shared.s3.call import Answer, Call
from shared.s3.checksums import COMPOSITE, FULL_OBJECT, Checksum, algorithm_named
from shared.s3.errors import S3Error
from shared.s3.listings import Listing
from shared.s3.objects import MOST_LISTED
from shared.s3.operations import OWNER
from shared.s3.payload import content_of
from shared.s3.versions import version_header
from shared.store.hashing import digests_of
from shared.wire.access import Scope
from shared.wire.locks import Lock

MOST_PARTS = 10_000

_OWNED = {"Initiator": OWNER, "Owner": OWNER, "StorageClass": "STANDARD"}


class Begun(NamedTuple):
    """An upload that is under way."""

    id: UUID
    description: Description
    algorithm: str | None
    """The checksum that was chosen for the object and each part."""
    checksum_type: str | None
    lock: Lock

    def checksum_of(self, part: Part) -> Checksum | None:
        return Checksum.among(part.digests, self.algorithm) if self.algorithm else None


async def create(site: Primary, call: Call) -> Answer:
    description, chosen = description_in(site, call.headers), _chosen_checksum(call)
    lock = (await lock_asked(site, call)).model_dump(mode="json")
    description = description._replace(attributes={**description.attributes, "chosen": chosen, "lock": lock})
    id = await multipart.begin(site, call.type, call.key, description, call.grant.name)
    headers = {f"x-amz-checksum-{name}": value.upper() for name, value in chosen.items()}
    return Answer.of(
        "InitiateMultipartUploadResult", {"Bucket": call.bucket, "Key": call.key, "UploadId": id.hex}, headers
    )


async def upload_part(site: Primary, call: Call) -> Answer:
    number, upload = _part_number(call), await begun(site, call)
    payload = content_of(call, site.settings.max_blob_size)
    claims = payload.claims
    chosen = {*filter(None, [upload.algorithm, claims.algorithm])}
    part = await multipart.store_part(
        site, upload.id, number, payload.size, payload.content(), claims.algorithms | chosen, claims.check
    )
    checksums = {name: value for each in chosen for name, value in Checksum.among(part.digests, each).header.items()}
    return Answer(headers={"ETag": quoted(part.digests["md5"]), **checksums})


async def copy_part(site: Primary, call: Call) -> Answer:
    """Record which bytes the part is. They are read only for a checksum, so its ETag is no MD5 of them."""
    number, upload, source = _part_number(call), await begun(site, call), await source_of(site, call)
    start, stop = _source_range(call, source.size)
    digests = await digests_of(chunks_of(site, source, start, stop), [upload.algorithm]) if upload.algorithm else {}
    digests["md5"] = hashlib.sha256(f"{source.sha256} {start} {stop}".encode()).hexdigest()[:32]
    await multipart.record_part(site, upload.id, part := Part(number, stop - start, digests, None, source.id, start))
    result = {"LastModified": datetime.now(UTC), **_identify(upload, part)}
    return Answer.of("CopyPartResult", result, version_header(source, SOURCE_VERSION_HEADER))


async def abort(site: Primary, call: Call) -> Answer:
    await multipart.abort(site, (await begun(site, call)).id)
    return Answer(204)


async def list_parts(site: Primary, call: Call) -> Answer:
    upload = await begun(site, call)
    after, most = (
        min(call.number("part-number-marker"), MOST_PARTS),
        min(call.number("max-parts", MOST_LISTED), MOST_LISTED),
    )
    found = await uploads.parts_of(site.db, upload.id, after, most + 1)
    page = found[:most]
    content = {
        "Bucket": call.bucket,
        "Key": call.key,
        "UploadId": upload.id.hex,
        **_OWNED,
        "ChecksumAlgorithm": upload.algorithm and upload.algorithm.upper(),
        "ChecksumType": upload.checksum_type,
        "PartNumberMarker": after,
        "NextPartNumberMarker": page[-1].number if page else after,
        "MaxParts": most,
        "IsTruncated": len(found) > most,
        "Part": [
            {"PartNumber": part.number, "LastModified": part.created_at, "Size": part.size, **_identify(upload, part)}
            for part in page
        ],
    }
    return Answer.of("ListPartsResult", content)


async def list_uploads(site: Primary, call: Call) -> Answer:
    marker, id_marker = call.query.get("key-marker", ""), call.query.get("upload-id-marker", "")
    page: Listing[AnyRow] = Listing(call, marker, "max-uploads")
    await site.catalog.type_named(call.type)
    page.take(await uploads.listed(site.db, call.type, page.keys, _id_in(id_marker), page.most + 1))
    return page.answer(
        "ListMultipartUploadsResult",
        Bucket=call.bucket,
        MaxUploads=page.most,
        KeyMarker=page.encoded(marker),
        UploadIdMarker=id_marker,
        NextKeyMarker=page.encoded(page.last),
        NextUploadIdMarker=page.last and (page.rows[-1].id.hex if page.rows else ""),
        Upload=[
            {"Key": page.encoded(row.key), "UploadId": row.id.hex, "Initiated": row.created_at, **_OWNED}
            for row in page.rows
        ],
    )


async def begun(site: Primary, call: Call) -> Begun:
    """The upload that the request names. Only a token that may overwrite may touch another token's."""
    await site.catalog.check_type(call.type)
    if not (id := _id_in(call.query["uploadId"])) or not (row := await uploads.find(site.db, id, call.type, call.key)):
        raise UploadGone
    if row.created_by != call.grant.name and call.method != "GET":
        call.grant.require_scope(Scope.WRITE)
    chosen, lock = row.attributes.pop("chosen"), Lock(**row.attributes.pop("lock", {}))
    description = Description(row.content_type, row.metadata, attributes=row.attributes)
    return Begun(id, description, chosen.get("algorithm"), chosen.get("type"), lock)


def _chosen_checksum(call: Call) -> dict[str, str]:
    named, type = call.headers.get("x-amz-checksum-algorithm"), call.headers.get("x-amz-checksum-type", "").upper()
    if not (named or type):
        return {}
    algorithm = algorithm_named(named or "")
    types = {"crc64nvme": [FULL_OBJECT], "sha1": [COMPOSITE], "sha256": [COMPOSITE]}.get(
        algorithm, [COMPOSITE, FULL_OBJECT]
    )
    if type and type not in types:
        raise S3Error("InvalidRequest", f"The checksum type of {algorithm.upper()} must be {' or '.join(types)}.")
    return {"algorithm": algorithm, "type": type or types[0]}


def _identify(upload: Begun, part: Part) -> dict[str, Any]:
    checksum = upload.checksum_of(part)
    return {"ETag": quoted(part.digests["md5"]), **(checksum.element if checksum else {})}


def _id_in(text: str) -> UUID | None:
    with suppress(ValueError):
        return UUID(text)
    return None


def _part_number(call: Call) -> int:
    if not 1 <= (number := call.number("partNumber")) <= MOST_PARTS:
        raise S3Error("InvalidArgument", f"partNumber must be from 1 to {MOST_PARTS}.")
    return number


def _source_range(call: Call, size: int) -> tuple[int, int]:
    if (text := call.headers.get("x-amz-copy-source-range")) is None:
        return 0, size
    if not (match := re.fullmatch("bytes=([0-9]{1,18})-([0-9]{1,18})", text)) or int(match[1]) > int(match[2]):
        raise S3Error("InvalidArgument", "x-amz-copy-source-range must look like bytes=FIRST-LAST.")
    if int(match[2]) >= size:
        raise S3Error("InvalidRange", f"The source has {size} bytes.")
    return int(match[1]), int(match[2]) + 1
