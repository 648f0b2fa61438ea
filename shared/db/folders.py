"""Listing a folder, and adding up what is in it. No statement reads more than a batch of one index."""

import math
from collections.abc import AsyncIterator, Sequence

from sqlalchemy import BigInteger, Integer, Text, bindparam, case, func, select

from shared.db.blob_rows import LIVE
from shared.db.catalog import Catalog
from shared.db.cursors import decode_cursor, encode_cursor
from shared.db.engine import AnyRow, Database
from shared.db.key_walk import KeyRange, in_range, walk_keys
from shared.db.tables import blobs
from shared.wire.blobs import Blob, Page
from shared.wire.folders import FolderEntry, FolderSum, Usage, folder_named
from shared.wire.keys import check_any_key

_SUM_BATCH = 20_000
_ORDER = ("key",)

_live = select(blobs.c.key, blobs.c.size).where(blobs.c.type == bindparam("of_type"), LIVE, in_range(blobs.c.key))
_batch = _live.order_by(blobs.c.key).limit(bindparam("most", type_=Integer)).subquery().c
_depth = func.length(bindparam("prefix", type_=Text))
_slash = func.strpos(func.substr(_batch.key, _depth + 1), "/", type_=Integer)
_folder = case((_slash > 0, func.left(_batch.key, _depth + _slash)), else_="").label("folder")
_SUMS = select(
    _folder,
    func.count().label("blobs"),
    func.sum(_batch.size).cast(BigInteger).label("bytes"),
    func.max(_batch.key).label("last"),
).group_by(_folder)
"""One batch, by the folder that each key is in next. The blobs that are in none have the folder ''."""


async def folder_page(
    catalog: Catalog, type: str, prefix: str, cursor: str | None, limit: int, starts_with: str = ""
) -> Page[FolderEntry]:
    """What lies directly in a folder, in byte order. A folder in it costs one look into the index, however large."""
    await catalog.check_type(type)
    after = str(decode_cursor(cursor, _ORDER)[0]) if cursor else ""
    keys = KeyRange(folder_named(_checked(prefix)) + _checked(starts_with), "/", after)

    async def page() -> Page[FolderEntry]:
        own = None if cursor or starts_with else await _blob_named(catalog, type, prefix)
        found = [own.key] if own else []
        found += [row.key for row in await walk_keys(catalog.db, type, keys, limit + 1)]
        live = await catalog.live_blobs(Blob, type, [key for key in found[:limit] if not keys.group_of(key)])
        entries = [FolderEntry(type=type, key=keys.group_of(key) or key, blob=live.get(key)) for key in found[:limit]]
        next_cursor = encode_cursor(entries[-1], _ORDER) if found[limit:] else None
        still_there = [entry for entry in entries if entry.blob or keys.group_of(entry.key)]
        return Page(items=still_there, next_cursor=next_cursor)

    first = await page()
    return first if first.items or cursor or await _is_known_to_be_empty(catalog, type, prefix) else await page()


async def usage_of(catalog: Catalog, type: str, prefix: str, most_folders: int) -> Usage:
    """Add up a folder, and each of the first folders in it."""
    await catalog.check_type(type)

    async def add_up() -> Usage:
        usage, last = Usage(type=type, prefix=prefix), ""
        if own := await _blob_named(catalog, type, _checked(prefix)):
            usage.count, usage.bytes = 1, own.size
        async for batch in _sums(catalog.db, type, folder_named(prefix)):
            for part in batch:
                _add(usage, part)
                if part.folder and part.folder != last:
                    usage.folder_count, last = usage.folder_count + 1, part.folder
                    if usage.folder_count <= most_folders:
                        usage.folders.append(FolderSum(prefix=part.folder))
                if part.folder and usage.folder_count <= most_folders:
                    _add(usage.folders[-1], part)
        return usage

    first = await add_up()
    return first if first.count or await _is_known_to_be_empty(catalog, type, prefix) else await add_up()


async def sum_of(db: Database, type: str, folder: str, most: float = math.inf) -> FolderSum:
    """Add up the first `most` blobs of a folder. A count of `most` therefore means that there may be more."""
    total = FolderSum(prefix=folder)
    async for batch in _sums(db, type, folder, most):
        for part in batch:
            _add(total, part)
    return total


async def _sums(db: Database, type: str, folder: str, most: float = math.inf) -> AsyncIterator[Sequence[AnyRow]]:
    """The rows of `_SUMS` for each batch, in order. It holds no connection between batches."""
    keys = KeyRange(folder)
    while size := int(min(most, _SUM_BATCH)):
        parts = sorted(await db.fetch(_SUMS, of_type=type, most=size, **keys.parameters()), key=lambda part: part.last)
        yield parts
        if sum(part.blobs for part in parts) < size:
            return
        keys, most = keys._replace(after=parts[-1].last), most - size


def _add(total: FolderSum, part: AnyRow) -> None:
    total.count += part.blobs
    total.bytes += part.bytes


def _checked(prefix: str) -> str:
    """Any start of a key is taken, so that the folders which only S3 can write, such as `a//`, can be opened too."""
    return prefix and check_any_key(prefix)


async def _blob_named(catalog: Catalog, type: str, prefix: str) -> Blob | None:
    """The blob whose key is the prefix itself, which a prefix without a last slash also matches."""
    return None if prefix == folder_named(prefix) else await catalog.live(Blob, type, prefix)


async def _is_known_to_be_empty(catalog: Catalog, type: str, prefix: str) -> bool:
    """False if the site has just caught up, and should look again. Raises if it knows that it is stale."""
    return not prefix or await catalog.confirm_absence(f"anything under {type}/{prefix}")
