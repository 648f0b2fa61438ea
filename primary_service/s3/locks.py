"""Setting Object Lock: a bucket's configuration, and an object's retention and legal hold."""

import re
from typing import Any
from xml.etree.ElementTree import Element

from primary_service.blobs.locking import lock_one, may_bypass
from primary_service.s3 import buckets
from primary_service.s3.writes import found, version_named_by
from primary_service.site import Primary
from shared.db import types
from shared.db.lifecycle import DAY
from shared.s3 import xml
from shared.s3.call import Answer, Call
from shared.s3.errors import S3Error
from shared.s3.locks import YEAR, require_object_lock
from shared.s3.payload import document_in
from shared.s3.versions import version_header
from shared.wire.locks import LONGEST_RETENTION, LockChange, LockMode, Retention


def bypasses(call: Call) -> bool:
    return may_bypass(call.grant, call.headers.get("x-amz-bypass-governance-retention", "").lower() == "true")


async def put_configuration(site: Primary, call: Call) -> Answer:
    document = await document_in(call, "ObjectLockConfiguration")
    xml.one_of(document, "ObjectLockEnabled", "Enabled")
    rule = xml.only(document, "ObjectLockEnabled", "Rule").get("Rule")
    default = None if rule is None else xml.only(rule, "DefaultRetention").get("DefaultRetention")
    retention = None if default is None else _retention_in(default)
    attributes = {"object_lock": True, "retention_in_years": document.find(".//Years") is not None}
    async with site.administering() as connection:
        if not (await types.require(connection, call.type)).versioning:
            raise S3Error("InvalidBucketState", "Object Lock needs versioning. Enable that first.")
        await buckets.change(connection, call, retention=retention, attributes=attributes)
    site.after_rescue()
    return Answer()


async def put_retention(site: Primary, call: Call) -> Answer:
    document = await document_in(call, "Retention")
    if not xml.only(document, "Mode", "RetainUntilDate"):
        return await _change(site, call, mode=None, until=None)
    until = xml.time_in(xml.required(document, "RetainUntilDate"), "RetainUntilDate")
    return await _change(site, call, mode=_mode_in(document), until=until)


async def put_legal_hold(site: Primary, call: Call) -> Answer:
    status = xml.one_of(await document_in(call, "LegalHold"), "Status", "ON", "OFF")
    return await _change(site, call, legal_hold=status == "ON")


async def _change(site: Primary, call: Call, **fields: Any) -> Answer:
    change = LockChange(bypass_governance=bypasses(call), **fields)
    if change.mode or change.legal_hold:
        await require_object_lock(site, call.type)
    entry = found(call, await lock_one(site, call.type, version_named_by(call), change, call.grant))
    return Answer(headers=version_header(entry))


def _retention_in(default: Element) -> Retention:
    mode, units = _mode_in(default), xml.only(default, "Mode", "Days", "Years").keys() - {"Mode"}
    if len(units) != 1:
        raise S3Error("MalformedXML", "A DefaultRetention has either Days or Years.")
    [unit] = units
    count = xml.required(default, unit).strip()
    seconds = int(count) * (DAY if unit == "Days" else YEAR) if re.fullmatch("[0-9]{1,9}", count) else 0
    if not 0 < seconds <= LONGEST_RETENTION:
        raise S3Error("InvalidRetentionPeriod", "A default retention lasts from 1 day to 100 years.")
    return Retention(mode=mode, seconds=seconds)


def _mode_in(parent: Element) -> LockMode:
    return LockMode(xml.one_of(parent, "Mode", "GOVERNANCE", "COMPLIANCE").lower())
