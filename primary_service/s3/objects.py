"""Writing and tagging objects."""

from collections.abc import Callable

from primary_service.blobs.put import Writer
from primary_service.blobs.touch import change_attributes
from primary_service.blobs.upload import Description, Upload
from primary_service.s3.writes import (
    acknowledged,
    as_s3_write,
    description_in,
    found,
    lock_asked,
    precondition_of,
    version_named_by,
    with_attributes,
)
from primary_service.site import Primary
from shared.s3 import tags
from shared.s3.attributes import Attributes, etag_of, quoted
from shared.s3.call import Answer, Call
from shared.s3.errors import S3Error
from shared.s3.payload import Claims, content_of, document_in
from shared.s3.versions import version_header
from shared.store.drafts import Draft
from shared.wire.versions import VersionedBlob


async def put(writer: Writer, call: Call) -> Answer:
    if "partNumber" in call.query or "versionId" in call.query:
        raise S3Error("InvalidArgument", "PutObject takes no partNumber or versionId. A part needs its uploadId.")
    site = writer.site
    payload = content_of(call, site.settings.max_blob_size)
    seal = sealing(description_in(site, call.headers), payload.claims)
    upload = Upload(
        call.key, size=payload.size, check=precondition_of(call), algorithms=payload.claims.algorithms, seal=seal
    )
    upload = as_s3_write(call, upload, await lock_asked(site, call))
    blob = await acknowledged(site, await writer.put(call.type, upload, payload.content(), call.grant.name))
    return Answer(headers=stored_as(blob))


def sealing(description: Description, claims: Claims) -> Callable[[Draft], Description]:
    """Check the claims, and add the ETag and the checksum to the description."""
    return lambda draft: with_attributes(description, checksum=claims.check(draft.digests), etag=draft.digests["md5"])


def stored_as(blob: VersionedBlob) -> dict[str, str]:
    checksum = Attributes.of(blob).checksum
    return {"ETag": quoted(etag_of(blob)), **version_header(blob), **(checksum.headers if checksum else {})}


async def put_tagging(site: Primary, call: Call) -> Answer:
    new = tags.tags_in((await document_in(call, "Tagging")).iter("Tag"), tags.MOST_ON_OBJECT)
    return Answer(200, await _tag(site, call, new))


async def delete_tagging(site: Primary, call: Call) -> Answer:
    return Answer(204, await _tag(site, call, {}))


async def _tag(site: Primary, call: Call, new: dict[str, str]) -> dict[str, str]:
    await site.catalog.type_named(call.type)
    entry = await change_attributes(site, call.type, version_named_by(call), call.grant.name, tags=new)
    return version_header(found(call, entry))
