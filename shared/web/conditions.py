"""Conditions and ranges, as in RFC 9110."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from starlette.datastructures import Headers

from shared.db.catalog import Catalog, StoredBlob
from shared.wire.errors import GeoblobError

WRITE_CONDITIONS = ("If-Match", "If-None-Match", "If-Unmodified-Since")
_RANGE = re.compile(r"bytes=[ \t]*([0-9]{0,99})-([0-9]{0,99})", re.IGNORECASE)


def etag(sha256: str) -> str:
    return f'"{sha256}"'


def matches(tags: str, sha256: str | None, *, weak: bool = False) -> bool:
    """Whether an If-Match or If-None-Match value names this content. None stands for no blob."""
    listed = {tag.strip().removeprefix("W/" if weak else "") for tag in tags.split(",")}
    return sha256 is not None and not listed.isdisjoint({"*", etag(sha256)})


def require_conditions(headers: Headers, blob: StoredBlob | None) -> None:
    """Raise unless If-Match or, without it, If-Unmodified-Since holds."""
    if "if-match" in headers:
        if not matches(_list_in(headers, "if-match"), blob.sha256 if blob else None):
            raise GeoblobError("precondition_failed", "The key does not hold the blob that If-Match names.")
    elif blob and (since := http_date(headers.get("if-unmodified-since"))) and _modified(blob) > since:
        raise GeoblobError("precondition_failed", "The key has changed after If-Unmodified-Since.")


def is_ruled_out(headers: Headers, blob: StoredBlob | None) -> bool:
    """Whether If-None-Match names the blob."""
    return matches(_list_in(headers, "if-none-match"), blob.sha256 if blob else None, weak=True)


async def is_unchanged(headers: Headers, blob: StoredBlob, catalog: Catalog) -> bool:
    """Evaluate a read's conditions: True means 304."""
    require_conditions(headers, blob)
    if "if-none-match" in headers:
        return is_ruled_out(headers, blob)
    if not (since := http_date(headers.get("if-modified-since"))):
        return False
    return _modified(blob) < since or (_modified(blob) == since and not await catalog.shares_its_second(blob))


def refuse_conditions(headers: Headers) -> None:
    """Refuse conditions on a write to many keys, since a guard that the caller relies on must not be ignored."""
    if name := next((name for name in WRITE_CONDITIONS if name in headers), None):
        raise GeoblobError("invalid_request", f"{name} guards one key's live blob, so it goes with its PUT or DELETE.")


def _list_in(headers: Headers, name: str) -> str:
    return ",".join(headers.getlist(name))


def _modified(blob: StoredBlob) -> datetime:
    return blob.last_modified.replace(microsecond=0)


def http_date(value: str | None) -> datetime | None:
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(value or "")
        return date if date.tzinfo else date.replace(tzinfo=UTC)
    return None


def wanted_range(headers: Mapping[str, str], tag: str, size: int) -> tuple[int, int] | None:
    """The start and stop of a single range. None means the whole blob, also for a malformed or multiple range."""
    match = _RANGE.fullmatch(headers.get("range", "").strip())
    # A date in If-Range never matches: a key can be written twice in one second.
    if not match or not any(match.groups()) or headers.get("if-range", etag(tag)) != etag(tag):
        return None
    first, last = (int(number) if number else None for number in match.groups())
    if first is None:
        if last and not size:
            return None
        first, last = max(size - (last or 0), 0), None
    if last is not None and last < first:
        return None
    if first >= size:
        raise GeoblobError("range_not_satisfiable", f"The blob has {size} bytes.", size=size)
    return first, size if last is None else min(last + 1, size)
