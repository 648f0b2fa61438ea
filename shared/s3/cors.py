"""A bucket's CORS rules, which let the pages of other origins use it."""

from typing import Any
from xml.etree.ElementTree import Element

from shared.s3 import xml
from shared.s3.call import Answer, Call, number_in
from shared.s3.errors import S3Error
from shared.site import Site
from shared.wire.errors import GeoblobError

Rule = dict[str, Any]
"""By the names of its elements."""

_LISTS = ("AllowedOrigin", "AllowedMethod", "AllowedHeader", "ExposeHeader")
_METHODS = {"GET", "HEAD", "PUT", "POST", "DELETE"}
_MOST_RULES = 100
_MOST_TEXT = 8192  # the rules travel with every page of the feed


def rules_in(configuration: Element) -> list[Rule]:
    rules = [_rule_in(element) for element in configuration.findall("CORSRule")]
    if not 1 <= len(rules) <= _MOST_RULES or sum(len(text.strip()) for text in configuration.itertext()) > _MOST_TEXT:
        raise S3Error("MalformedXML", f"There must be 1 to {_MOST_RULES} rules, with up to {_MOST_TEXT} characters.")
    return rules


async def get(site: Site, call: Call) -> Answer:
    if rules := await _rules_of(site, call):
        return Answer.of("CORSConfiguration", {"CORSRule": rules})
    raise S3Error("NoSuchCORSConfiguration", "The bucket has no CORS rules.")


async def preflight(site: Site, call: Call) -> Answer:
    if not {"origin", "access-control-request-method"} <= call.sent_headers.keys():
        raise S3Error("BadRequest", "A preflight needs Origin and Access-Control-Request-Method.")
    if allowed := await headers_for(site, call):
        return Answer(headers=allowed)
    raise S3Error("AccessForbidden", "No CORS rule of the bucket allows this origin, method and headers.")


async def headers_for(site: Site, call: Call) -> dict[str, str]:
    """What the first rule that fits the request allows."""
    if (origin := call.sent_headers.get("origin")) is None:
        return {}
    method = call.sent_headers.get("access-control-request-method", call.method)
    asked = call.sent_headers.get("access-control-request-headers", "").replace(",", " ").lower().split()
    try:
        rules = await _rules_of(site, call)
    except GeoblobError:
        return {}
    for rule in rules:
        allows_headers = all(_matches(rule["AllowedHeader"], name) for name in asked)
        if method in rule["AllowedMethod"] and _matches(rule["AllowedOrigin"], origin) and allows_headers:
            for_anyone = "*" in rule["AllowedOrigin"]
            headers = {
                "Access-Control-Allow-Origin": "*" if for_anyone else origin,
                "Access-Control-Allow-Methods": ", ".join(rule["AllowedMethod"]),
                "Access-Control-Allow-Headers": ", ".join(asked),
                "Access-Control-Expose-Headers": ", ".join(rule["ExposeHeader"]),
                "Access-Control-Max-Age": rule["MaxAgeSeconds"],
                "Vary": "Origin, Access-Control-Request-Headers, Access-Control-Request-Method",
            }
            return {name: value for name, value in headers.items() if value}
    return {}


async def _rules_of(site: Site, call: Call) -> list[Rule]:
    return (await site.catalog.type_named(call.type)).attributes.get("cors") or []


def _rule_in(element: Element) -> Rule:
    lists = {name: xml.texts(element, name) for name in _LISTS}
    if not (lists["AllowedOrigin"] and lists["AllowedMethod"]):
        raise S3Error("MalformedXML", "Each CORSRule needs an AllowedOrigin and an AllowedMethod.")
    if not _METHODS.issuperset(lists["AllowedMethod"]):
        raise S3Error("InvalidRequest", f"An AllowedMethod must be one of {', '.join(sorted(_METHODS))}.")
    if any(
        text.count("*") > 1 or not (text.isascii() and text.isprintable()) for each in lists.values() for text in each
    ):
        raise S3Error("InvalidRequest", "An origin or a header must be printable ASCII, with at most one *.")
    age = next((str(number_in(text, "MaxAgeSeconds")) for text in xml.texts(element, "MaxAgeSeconds")), None)
    return {"ID": element.findtext("ID"), **lists, "MaxAgeSeconds": age}


def _matches(patterns: list[str], text: str) -> bool:
    def fits(start: str, star: str, end: str) -> bool:
        return text.startswith(start) and text[len(start) :].endswith(end) if star else text == start

    text = text.lower()
    return any(fits(*pattern.lower().partition("*")) for pattern in patterns)
