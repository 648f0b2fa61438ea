"""Arguments, as the routes take them."""

from datetime import UTC, datetime
from typing import Any

from shared.wire.keys import check_any_key, check_prefix, check_type_name


def selection_of(type: str | None, key: str | None, prefix: str | None) -> dict[str, Any]:
    return {
        "type": type and check_type_name(type),
        "key": key and check_any_key(key),
        "prefix": check_prefix(prefix or "") or None,
    }


def timestamp(moment: datetime | None) -> str | None:
    return moment.astimezone(UTC).isoformat() if moment else None
