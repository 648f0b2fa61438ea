"""The brief listings that `push` compares with. PostgreSQL writes their JSON, as each push reads it all."""

import json
from collections.abc import Sequence
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Select, Text, extract, func, select

from shared.db.blob_rows import LIVE, select_columns
from shared.db.catalog import under_prefix
from shared.db.columns import among, to_hex
from shared.db.cursors import decode_cursor, encode_cursor
from shared.db.engine import Database
from shared.db.tables import blobs

_ORDER = ("key",)


async def inventory_page(db: Database, type: str, prefix: str, cursor: str | None, limit: int, *, files: bool) -> str:
    """A `Page[InventoryEntry]`, or with `files` a `Page[FileEntry]`, as JSON."""
    [after] = decode_cursor(cursor, _ORDER) if cursor else [""]
    [page] = await db.fetch(_entries(type, limit, files, under_prefix(prefix), blobs.c.key > after))
    return _page(page.listed, encode_cursor(page, _ORDER) if page.is_full else None)


async def entries_of(db: Database, type: str, keys: Sequence[str]) -> str:
    """A `Page[FileEntry]` of those of the keys that have a blob, as JSON."""
    [page] = await db.fetch(_entries(type, len(keys), True, among(blobs.c.key, keys)))
    return _page(page.listed, None)


def _entries(type: str, limit: int, files: bool, *only: ColumnElement[bool]) -> Select[*tuple[Any, ...]]:
    columns = select_columns("key", "size", "modified_at", "sha256", "failure", *["attributes"] * files)
    blob = columns.where(blobs.c.type == type, LIVE, *only).order_by(blobs.c.key).limit(limit).subquery().c
    microseconds = (extract("epoch", blob.modified_at) * 1_000_000).cast(BigInteger)
    fields = [blob.key, blob.size, microseconds, to_hex(blob.sha256), blob.failure.is_(None)]
    if files:
        fields += blob.attributes["file"], func.coalesce(blob.attributes["source_etag"], blob.attributes["etag"])
    items = func.coalesce(func.json_agg(func.json_build_array(*fields)).aggregate_order_by(blob.key).cast(Text), "[]")
    return select(items.label("listed"), func.max(blob.key).label("key"), (func.count() == limit).label("is_full"))


def _page(items: str, next_cursor: str | None) -> str:
    return f'{{"items":{items},"next_cursor":{json.dumps(next_cursor)}}}'
