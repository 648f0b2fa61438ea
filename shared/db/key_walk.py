"""Listing keys as S3 does: by a prefix of bytes, with all the keys beyond a delimiter as one entry."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Integer, Select, Text, bindparam, case, func, select, true

from shared.db.blob_rows import LIVE
from shared.db.columns import to_hex, unindexed
from shared.db.engine import AnyRow, Database
from shared.db.tables import blobs
from shared.wire.keys import MAX_KEY_BYTES

# After a text, the first gives the very next key, and the second is beyond every key that starts with the text.
_LOWEST, _HIGHEST = "\x01", "\U0010ffff" * (MAX_KEY_BYTES // 4 + 1)


class KeyRange(NamedTuple):
    prefix: str
    delimiter: str = ""
    after: str = ""
    within: str = ""
    """A token's prefix, of whole segments."""

    def group_of(self, key: str) -> str | None:
        """The common prefix that stands for this key, if there is one."""
        found = key.find(self.delimiter, len(self.prefix)) if self.delimiter and key.startswith(self.prefix) else -1
        return None if found < 0 else key[: found + len(self.delimiter)]

    def parameters(self) -> dict[str, str]:
        """Those of `in_range`."""
        group = self.group_of(self.after)
        start = max(self.prefix, group + _HIGHEST if group else self.after + _LOWEST)
        end = f"{self.within}/" if self.within and self.prefix == self.within else self.prefix
        return {"start": start, "end": end + _HIGHEST, "within": self.within}


_START, _END, _WITHIN, _PREFIX, _DELIMITER = (
    bindparam(name, type_=Text) for name in ("start", "end", "within", "prefix", "delimiter")
)


def in_range(key: ColumnElement[Any], start: ColumnElement[Any] = _START) -> ColumnElement[bool]:
    is_within = (_WITHIN == "") | func.starts_with(key + "/", _WITHIN + "/")
    return (key >= start) & (key < _END) & unindexed(is_within)


def _entries(start: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
    row = blobs.c
    etag = row.attributes["etag"].astext.label("etag")
    columns = select(row.key, row.size, row.changed_at, etag, to_hex(row.checksum).label("sha256"))
    return columns.where(row.type == bindparam("of_type"), LIVE, in_range(row.key, start)).order_by(row.key)


def _grouped() -> Select[*tuple[Any, ...]]:
    """Jump from each entry to the next, so that a folder costs one look into the index however much it holds."""
    walk = select(_entries(_START).limit(1).subquery()).cte("walk", recursive=True)
    found = func.strpos(func.substr(walk.c.key, func.length(_PREFIX) + 1), _DELIMITER, type_=Integer)
    group = func.left(walk.c.key, func.length(_PREFIX) + found - 1 + func.length(_DELIMITER), type_=Text)
    following = _entries(case((found > 0, group + _HIGHEST), else_=walk.c.key + _LOWEST)).limit(1).lateral()
    return select(walk.union_all(select(following).join_from(walk, following, true())))


_FLAT, _GROUPED = (query.limit(bindparam("most")) for query in (_entries(_START), _grouped()))


async def walk_keys(db: Database, type: str, keys: KeyRange, most: int) -> Sequence[AnyRow]:
    """The first live blobs of the range, in order, with only the first one of each group."""
    if keys.delimiter:
        return await db.fetch(
            _GROUPED, of_type=type, most=most, prefix=keys.prefix, delimiter=keys.delimiter, **keys.parameters()
        )
    return await db.fetch(_FLAT, of_type=type, most=most, **keys.parameters())
