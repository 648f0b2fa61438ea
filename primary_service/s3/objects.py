"""Writing, tagging and deleting objects."""

from collections.abc import Callable
from typing import Any
from xml.etree.ElementTree import Element

from primary_service.blobs import trash
from primary_service.blobs.put import Writer
from primary_service.blobs.touch import change_attributes
from primary_service.blobs.upload import Description, Upload
from primary_service.s3.writes import acknowledged, description_in, precondition_of, with_attributes
from primary_service.site import Primary
from shared.s3 import tags, xml
from shared.s3.attributes import Attributes, etag_of, quoted
from shared.s3.call import Answer, Call, checked_key
from shared.s3.conditions import require_as_known
from shared.s3.errors import S3Error, in_s3_terms
from shared.s3.objects import MOST_LISTED, no_such_key, require_null_version
from shared.s3.payload import Claims, content_of, document_in
from shared.store.drafts import Draft
from shared.wire.blobs import Blob
from shared.wire.errors import GeoblobError, printable
from shared.wire.keys import check_any_key


async def put(writer: Writer, call: Call) -> Answer:
    if "partNumber" in call.query or "versionId" in call.query:
        raise S3Error("InvalidArgument", "PutObject takes no partNumber or versionId. A part needs its uploadId.")
    site = writer.site
    payload = content_of(call, site.settings.max_blob_size)
    seal = sealing(description_in(site, call.headers), payload.claims)
    upload = Upload(
        call.key, size=payload.size, check=precondition_of(call), algorithms=payload.claims.algorithms, seal=seal
    )
    blob = await acknowledged(site, await writer.put(call.type, upload, payload.content(), call.grant.name))
    return Answer(headers=stored_as(blob))


def sealing(description: Description, claims: Claims) -> Callable[[Draft], Description]:
    """Check the claims, and add the ETag and the checksum to the description."""
    return lambda draft: with_attributes(description, checksum=claims.check(draft.digests), etag=draft.digests["md5"])


def stored_as(blob: Blob) -> dict[str, str]:
    checksum = Attributes.of(blob).checksum
    return {"ETag": quoted(etag_of(blob)), **(checksum.headers if checksum else {})}


async def put_tagging(site: Primary, call: Call) -> Answer:
    await _tag(site, call, tags.tags_in((await document_in(call, "Tagging")).iter("Tag"), tags.MOST_ON_OBJECT))
    return Answer()


async def delete_tagging(site: Primary, call: Call) -> Answer:
    await _tag(site, call, {})
    return Answer(204)


async def delete(site: Primary, call: Call) -> Answer:
    require_null_version(call.query.get("versionId"))
    if not await trash.delete_keys(site, call.type, [call.key], call.grant.name, precondition_of(call)):
        await site.catalog.type_named(call.type)
    return Answer(204)


async def delete_many(site: Primary, call: Call) -> Answer:
    request = await document_in(call, "Delete")
    named = [(xml.required(each, "Key"), each) for each in request.findall("Object")]
    if not 1 <= len(named) <= MOST_LISTED:
        raise S3Error("MalformedXML", f"A Delete names 1 to {MOST_LISTED} objects.")
    await site.catalog.type_named(call.type)
    unconditional, deleted, errors = [], [], []
    for key, element in named:
        result: dict[str, Any] = {"Key": key, "VersionId": element.findtext("VersionId")}
        try:
            if not await _delete_if_conditional(site, call, key, element):
                unconditional.append(key)
            deleted.append(result)
        except GeoblobError as error:
            errors.append(result | {"Code": in_s3_terms(error).code, "Message": printable(error.detail)})
    await trash.delete_keys(site, call.type, unconditional, call.grant.name)
    is_quiet = request.findtext("Quiet", "").strip().lower() == "true"
    return Answer.of("DeleteResult", {"Deleted": None if is_quiet else deleted, "Error": errors})


async def _delete_if_conditional(site: Primary, call: Call, key: str, element: Element) -> bool:
    """Raise if the object must not be deleted. One that has a condition is deleted now, by itself."""
    call.grant.require(call.type, check_any_key(checked_key(key)))
    require_null_version(element.findtext("VersionId"))
    if element.findtext("LastModifiedTime") or element.findtext("Size"):
        raise S3Error("NotImplemented", "The only condition of a delete that geoblob implements is the ETag.")
    if etag := element.findtext("ETag"):
        await trash.delete_keys(
            site, call.type, [key], call.grant.name, lambda holder: require_as_known({"if-match": etag}, holder)
        )
    return bool(etag)


async def _tag(site: Primary, call: Call, new: dict[str, str]) -> None:
    require_null_version(call.query.get("versionId"))
    await site.catalog.type_named(call.type)
    if not await change_attributes(site, call.type, call.key, tags=new):
        raise no_such_key(call.key)
