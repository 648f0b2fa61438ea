"""Arguments, as the routes and connections take them."""

from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

from shared.wire.keys import check_any_key, check_key, check_prefix, check_type_name
from shared.wire.urls import site_url


def blob_path(route: str, type: str, key: str) -> str:
    return f"{route}/{check_type_name(type)}/{quote(check_key(key))}"


def selection_of(type: str | None, key: str | None, prefix: str | None) -> dict[str, Any]:
    return {
        "type": type and check_type_name(type),
        "key": key and check_any_key(key),
        "prefix": check_prefix(prefix or "") or None,
    }


def site_urls(text: str) -> list[str]:
    """The addresses in a list with commas."""
    return [*dict.fromkeys(site_url(each) for each in text.strip(", ").split(","))]


def timestamp(moment: datetime | None) -> str | None:
    return moment.astimezone(UTC).isoformat() if moment else None
