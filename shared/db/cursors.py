"""A listing's cursor: the last item's values in the columns that order the listing."""

import base64
import json
from collections.abc import Sequence
from typing import TypeVar
from uuid import UUID

from shared.wire.access import Token
from shared.wire.admin import BlobType, RegisteredSite
from shared.wire.blobs import Page
from shared.wire.errors import GeoblobError
from shared.wire.keys import check_any_key
from shared.wire.webhooks import Webhook

Named = TypeVar("Named", BlobType, RegisteredSite, Token, Webhook)

_BY_NAME = ("name",)


def encode_cursor(item: object, order: Sequence[str]) -> str:
    values = json.dumps({name: str(getattr(item, name)) for name in order}, ensure_ascii=False)
    return base64.urlsafe_b64encode(values.encode()).decode().rstrip("=")


def decode_cursor(cursor: str, order: Sequence[str]) -> tuple[str | UUID, ...]:
    try:
        values = json.loads(base64.urlsafe_b64decode(cursor + "=="))
        return tuple(UUID(values[name]) if name == "id" else check_any_key(values[name]) for name in order)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, GeoblobError):
        raise GeoblobError("invalid_cursor", "The cursor is not a `next_cursor` of this listing.") from None


def page_by_name(all_items: Sequence[Named], cursor: str | None, limit: int) -> Page[Named]:
    """One page of a short list, which has been read whole and in order of name."""
    after = str(decode_cursor(cursor, _BY_NAME)[0]) if cursor else ""
    rest = [item for item in all_items if item.name > after]
    return Page(items=rest[:limit], next_cursor=encode_cursor(rest[limit - 1], _BY_NAME) if rest[limit:] else None)
