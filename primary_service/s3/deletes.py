"""Deleting objects and versions."""

from functools import partial
from typing import Any
from xml.etree.ElementTree import Element

from primary_service.blobs import trash
from primary_service.s3.locks import bypasses
from primary_service.s3.writes import precondition_of
from primary_service.site import Primary
from shared.db.history import Entry, VersionName
from shared.s3 import xml
from shared.s3.call import Answer, Call, checked_key
from shared.s3.conditions import require_as_known
from shared.s3.errors import S3Error, in_s3_terms
from shared.s3.objects import MOST_LISTED
from shared.s3.payload import document_in
from shared.s3.versions import VERSION_HEADER, marker_headers, version_id, version_in
from shared.wire.errors import GeoblobError, printable
from shared.wire.keys import check_any_key
from shared.wire.versions import VersionedBlob

Outcome = VersionedBlob | GeoblobError | None
"""The delete marker that a delete has made or removed, or why it was refused."""


async def delete(site: Primary, call: Call) -> Answer:
    if call.query.get("versionId") == "":
        raise S3Error("InvalidArgument", "versionId must not be empty.")
    if version := version_in(call.query.get("versionId")):
        if "if-match" in call.headers:
            raise _conditional_version()
        [outcome] = await _delete_versions(site, call, [(call.key, version)])
    else:
        check = precondition_of(call)
        deleted = await trash.delete_batch(
            site, call.type, [call.key], call.grant.name, check, as_in_s3=True, must_exist="if-match" in call.headers
        )
        outcome = deleted.markers.get(call.key)
    if isinstance(outcome, GeoblobError):
        raise outcome
    return Answer(204, marker_headers(outcome) if outcome else {VERSION_HEADER: str(version)} if version else {})


async def delete_many(site: Primary, call: Call) -> Answer:
    request = await document_in(call, "Delete")
    named = [(xml.required(each, "Key"), each) for each in request.findall("Object")]
    if not 1 <= len(named) <= MOST_LISTED:
        raise S3Error("MalformedXML", f"A Delete names 1 to {MOST_LISTED} objects.")
    await site.catalog.type_named(call.type)
    outcomes: dict[int, Outcome] = {}
    keys: dict[int, str] = {}
    versions: dict[int, VersionName] = {}
    for index, (key, element) in enumerate(named):
        try:
            call.grant.require(call.type, check_any_key(checked_key(key)))
            if element.findtext("VersionId") == "":
                raise S3Error("InvalidArgument", "VersionId must not be empty.")
            if version := version_in(element.findtext("VersionId")):
                _etag_in(element, of_version=True)
                versions[index] = key, version
            elif etag := _etag_in(element):
                outcomes[index] = await _delete_if(site, call, key, etag)
            else:
                keys[index] = key
        except GeoblobError as error:
            outcomes[index] = error
    if versions:
        outcomes |= zip(versions, await _delete_versions(site, call, [*versions.values()]), strict=True)
    if keys:
        markers = (await trash.delete_batch(site, call.type, [*keys.values()], call.grant.name, as_in_s3=True)).markers
        outcomes |= {index: markers.get(key) for index, key in keys.items()}
    results = [_result(key, element, outcomes[index]) for index, (key, element) in enumerate(named)]
    is_quiet = request.findtext("Quiet", "").strip().lower() == "true"
    return Answer.of("DeleteResult", {"": [result for result in results if "Error" in result or not is_quiet]})


async def _delete_versions(site: Primary, call: Call, names: list[VersionName]) -> list[Outcome]:
    outcomes = await trash.delete_versions(site, call.type, names, call.grant.name, bypass=bypasses(call))
    return [None if isinstance(each, Entry) and not each.is_marker else each for each in outcomes]


async def _delete_if(site: Primary, call: Call, key: str, etag: str) -> Outcome:
    check = partial(require_as_known, {"if-match": etag})
    deleted = await trash.delete_batch(site, call.type, [key], call.grant.name, check, as_in_s3=True, must_exist=True)
    return deleted.markers.get(key)


def _etag_in(element: Element, *, of_version: bool = False) -> str | None:
    """The delete's condition. One that geoblob would not keep is refused."""
    if element.findtext("LastModifiedTime") or element.findtext("Size"):
        raise S3Error("NotImplemented", "The only condition of a delete that geoblob implements is the ETag.")
    if (etag := element.findtext("ETag")) and of_version:
        raise _conditional_version()
    return etag


def _conditional_version() -> S3Error:
    return S3Error("NotImplemented", "A version never changes, so its delete takes no condition.")


def _result(key: str, element: Element, outcome: Outcome) -> dict[str, Any]:
    name = {"Key": key, "VersionId": element.findtext("VersionId")}
    if isinstance(outcome, GeoblobError):
        return {"Error": name | {"Code": in_s3_terms(outcome).code, "Message": printable(outcome.detail)}}
    return {"Deleted": name | ({"DeleteMarker": True, "DeleteMarkerVersionId": version_id(outcome)} if outcome else {})}
