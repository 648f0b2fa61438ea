"""The brief listing that `push` compares a folder with. PostgreSQL writes its JSON, as each push reads it all."""

import json

from sqlalchemy import BigInteger, Text, extract, func, select

from shared.db.blob_rows import LIVE, select_columns
from shared.db.catalog import under_prefix
from shared.db.columns import to_hex
from shared.db.cursors import decode_cursor, encode_cursor
from shared.db.engine import Database
from shared.db.tables import blobs

_ORDER = ("key",)


async def inventory_page(db: Database, type: str, prefix: str, cursor: str | None, limit: int) -> str:
    """A `Page[InventoryEntry]`, as JSON."""
    row = blobs.c
    [after] = decode_cursor(cursor, _ORDER) if cursor else [""]
    live = (row.type == type, LIVE, under_prefix(prefix), row.key > after)
    columns = select_columns("key", "size", "modified_at", "sha256", "failure")
    blob = columns.where(*live).order_by(row.key).limit(limit).subquery().c
    microseconds = (extract("epoch", blob.modified_at) * 1_000_000).cast(BigInteger)
    entry = func.json_build_array(blob.key, blob.size, microseconds, to_hex(blob.sha256), blob.failure.is_(None))
    items = func.coalesce(func.json_agg(entry).aggregate_order_by(blob.key).cast(Text), "[]").label("listed")
    [page] = await db.fetch(select(items, func.max(blob.key).label("key"), (func.count() == limit).label("is_full")))
    return (
        f'{{"items":{page.listed},"next_cursor":{json.dumps(encode_cursor(page, _ORDER) if page.is_full else None)}}}'
    )
