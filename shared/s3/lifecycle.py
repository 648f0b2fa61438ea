"""A bucket's lifecycle rules, as S3's document."""

import math
import re
import secrets
from datetime import time
from typing import Any
from xml.etree.ElementTree import Element

from shared.db.lifecycle import DAY, Rule, in_days, rules_of
from shared.s3 import tags, xml
from shared.s3.call import Answer, Call, checked_key, number_in
from shared.s3.errors import S3Error
from shared.site import Site

_MOST_RULES, _LONGEST_ID, _MOST_DAYS = 1000, 255, 365_000
_SIZES = {"larger_than": "ObjectSizeGreaterThan", "smaller_than": "ObjectSizeLessThan"}
_ACTIONS = ("Expiration", "NoncurrentVersionExpiration", "AbortIncompleteMultipartUpload")


async def get(site: Site, call: Call) -> Answer:
    if not (rules := rules_of(await site.catalog.type_named(call.type))):
        raise S3Error("NoSuchLifecycleConfiguration", "The bucket has no lifecycle rules.")
    return Answer.of("LifecycleConfiguration", {"Rule": [_element(rule) for rule in rules]})


def _element(rule: Rule) -> dict[str, Any]:
    conditions = {"Prefix": rule.prefix, **{name: getattr(rule, field) for field, name in _SIZES.items()}}
    count = len(rule.tags) + sum(value is not None for value in conditions.values())
    conditions["Tag"] = [{"Key": key, "Value": value} for key, value in rule.tags.items()]
    selection = {"Filter": {"And": conditions} if count > 1 else conditions} if rule.has_filter else conditions
    actions: tuple[dict[str, Any], ...] = (
        {"Days": in_days(rule.expire_after), "Date": rule.expire_at, "ExpiredObjectDeleteMarker": rule.expire_markers},
        {"NoncurrentDays": in_days(rule.keep_versions), "NewerNoncurrentVersions": rule.keep_newest},
        {"DaysAfterInitiation": in_days(rule.abort_uploads_after)},
    )
    given = {name: action for name, action in zip(_ACTIONS, actions, strict=True) if {*action.values()} != {None}}
    return {"ID": rule.id, **selection, "Status": "Enabled" if rule.enabled else "Disabled", **given}


def rules_in(document: Element) -> list[Rule]:
    if not 1 <= len(document.findall("Rule")) == len(document) <= _MOST_RULES:
        raise S3Error("MalformedXML", f"A LifecycleConfiguration holds 1 to {_MOST_RULES} rules, and nothing else.")
    rules = [_rule_in(element) for element in document]
    if len({rule.id for rule in rules}) < len(rules) or any(len(rule.id) > _LONGEST_ID for rule in rules):
        raise S3Error("InvalidArgument", f"Each rule needs an ID of its own, of at most {_LONGEST_ID} characters.")
    return rules


def _rule_in(element: Element) -> Rule:
    if any(child.tag.endswith("Transition") for child in element):
        raise S3Error("NotImplemented", "geoblob has one storage class, and so no transitions.")
    parts = xml.only(element, "ID", "Status", "Prefix", "Filter", *_ACTIONS)
    rule = Rule(
        id=element.findtext("ID") or secrets.token_hex(8),
        enabled=xml.one_of(element, "Status", "Enabled", "Disabled") == "Enabled",
        **_selection_in(parts),
    )
    if (expiration := parts.get("Expiration")) is not None:
        _read_expiration(expiration, rule)
    if (versions := parts.get("NoncurrentVersionExpiration")) is not None:
        if "NewerNoncurrentVersions" in xml.only(versions, "NoncurrentDays", "NewerNoncurrentVersions"):
            rule.keep_newest = _positive(versions, "NewerNoncurrentVersions")
        rule.keep_versions = _positive(versions, "NoncurrentDays") * DAY
    if (uploads := parts.get("AbortIncompleteMultipartUpload")) is not None:
        rule.abort_uploads_after = _positive(uploads, "DaysAfterInitiation") * DAY
    if not rule.has_action:
        raise S3Error("InvalidRequest", "Each rule needs an action.")
    if (rule.abort_uploads_after or rule.expire_markers) and (rule.tags or rule.larger_than or rule.smaller_than):
        raise S3Error("InvalidRequest", "Uploads and delete markers can be selected only by a prefix.")
    return rule


def _selection_in(parts: dict[str, Element]) -> dict[str, Any]:
    if (filter := parts.get("Filter")) is None:
        return {"has_filter": False, "prefix": checked_key(parts["Prefix"].text or "") if "Prefix" in parts else None}
    if "Prefix" in parts:
        raise S3Error("MalformedXML", "A rule has either a Prefix or a Filter.")
    if len(filter) == 1 and filter[0].tag == "And":
        filter = filter[0]
    (others := Element(filter.tag)).extend(child for child in filter if child.tag != "Tag")
    found = {name: child.text or "" for name, child in xml.only(others, "Prefix", *_SIZES.values()).items()}
    sizes = {field: number_in(found[name].strip(), name) for field, name in _SIZES.items() if name in found}
    if sizes.get("smaller_than", math.inf) <= sizes.get("larger_than", 0):
        raise S3Error("InvalidArgument", "ObjectSizeLessThan must be above 0, and above ObjectSizeGreaterThan.")
    prefix = checked_key(found["Prefix"]) if "Prefix" in found else None
    return {"prefix": prefix, "tags": tags.tags_in(filter.findall("Tag"), tags.MOST_ON_OBJECT), **sizes}


def _read_expiration(expiration: Element, rule: Rule) -> None:
    given = xml.only(expiration, "Days", "Date", "ExpiredObjectDeleteMarker")
    if "ExpiredObjectDeleteMarker" in given:
        rule.expire_markers = xml.one_of(expiration, "ExpiredObjectDeleteMarker", "true", "false") == "true"
    if not given or ("Days" in given) + ("Date" in given) + bool(rule.expire_markers) > 1:
        raise S3Error("MalformedXML", "An Expiration has one of Days, Date and ExpiredObjectDeleteMarker.")
    if "Days" in given:
        rule.expire_after = _positive(expiration, "Days") * DAY
    if "Date" in given:
        rule.expire_at = xml.time_in(xml.required(expiration, "Date"), "Date")
        if rule.expire_at.time() != time():
            raise S3Error("InvalidArgument", "Date must be at midnight UTC.")


def _positive(parent: Element, name: str) -> int:
    text = xml.required(parent, name).strip()
    if not (re.fullmatch("[0-9]{1,6}", text) and 0 < int(text) <= _MOST_DAYS):
        raise S3Error("InvalidArgument", f"{name} must be a whole number from 1 to {_MOST_DAYS}.")
    return int(text)
