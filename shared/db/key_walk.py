"""Listing keys as S3 does: by a prefix of bytes, with all the keys beyond a delimiter as one entry."""

from collections.abc import AsyncGenerator, Sequence
from typing import Any, NamedTuple, Self

from sqlalchemy import ColumnElement, Executable, Integer, Select, Text, bindparam, case, func, select, true

from shared.db.blob_rows import LIVE
from shared.db.columns import to_hex, unindexed
from shared.db.engine import AnyRow, Connection, Database
from shared.db.tables import blobs
from shared.wire.keys import MAX_KEY_BYTES, check_any_key, check_prefix, is_under

# After a text, the first gives the very next key, and the second is beyond every key that starts with the text.
_LOWEST, _HIGHEST = "\x01", "\U0010ffff" * (MAX_KEY_BYTES // 4 + 1)


class KeyRange(NamedTuple):
    prefix: str
    delimiter: str = ""
    after: str = ""
    within: str = ""
    """A prefix of whole segments, such as a token's."""
    only: str | None = None
    """Narrows the range to one key."""

    @classmethod
    def of(cls, *, key: str | None = None, prefix: str | None = None) -> Self:
        """One key, or else a prefix of whole segments, as REST has them."""
        if key is not None:
            return cls(check_any_key(key), only=key)
        return cls(whole := check_prefix(prefix or ""), within=whole)

    def group_of(self, key: str) -> str | None:
        """The common prefix that stands for this key, if there is one."""
        found = key.find(self.delimiter, len(self.prefix)) if self.delimiter and key.startswith(self.prefix) else -1
        return None if found < 0 else key[: found + len(self.delimiter)]

    def has(self, key: str) -> bool:
        """Whether the key is in the range, wherever that starts."""
        return is_under(key, self.within) and key.startswith(self.prefix) and self.only in (None, key)

    def parameters(self) -> dict[str, str]:
        """The range, as the parameters of `in_range` and of a `KeySource`."""
        group = self.group_of(self.after)
        start = max(self.prefix, group + _HIGHEST if group else self.after + _LOWEST)
        end = f"{self.within}/" if self.within and self.prefix == self.within else self.prefix
        end = self.only + _LOWEST if self.only else end + _HIGHEST
        return {"start": start, "end": end, "within": self.within, "prefix": self.prefix, "delimiter": self.delimiter}


class KeySource(NamedTuple):
    """A statement that lists keys in order, in one form for a range with a delimiter and one for a range without."""

    grouped: Executable
    flat: Executable

    def statement_for(self, keys: KeyRange) -> Executable:
        return self.grouped if keys.delimiter else self.flat


_START, _END, _WITHIN, _PREFIX, _DELIMITER = (
    bindparam(name, type_=Text) for name in ("start", "end", "within", "prefix", "delimiter")
)
_MOST = bindparam("most", type_=Integer)


def in_range(key: ColumnElement[Any], start: ColumnElement[Any] = _START) -> ColumnElement[bool]:
    is_within = (_WITHIN == "") | func.starts_with(key + "/", _WITHIN + "/")
    return (key >= start) & (key < _END) & unindexed(is_within)


def _entries(*only: ColumnElement[bool]) -> Select[*tuple[Any, ...]]:
    return select(blobs.c.key).where(blobs.c.type == bindparam("of_type"), *only).order_by(blobs.c.key)


def _jumping(entries: Select[*tuple[Any, ...]]) -> Select[*tuple[Any, ...]]:
    """Jump from each entry to the next, so that a folder, or a key with many rows, costs one look into the index."""
    walk = select(entries.where(in_range(blobs.c.key)).limit(1).subquery()).cte("walk", recursive=True)
    rest = func.substr(walk.c.key, func.length(_PREFIX) + 1)
    found = func.strpos(rest, func.nullif(_DELIMITER, ""), type_=Integer)
    group = func.left(walk.c.key, func.length(_PREFIX) + found - 1 + func.length(_DELIMITER), type_=Text)
    start = case((found > 0, group + _HIGHEST), else_=walk.c.key + _LOWEST)
    following = entries.where(in_range(blobs.c.key, start)).limit(1).lateral()
    return select(walk.union_all(select(following).join_from(walk, following, true()))).limit(_MOST)


def keys_with(*only: ColumnElement[bool]) -> KeySource:
    """The keys that have such a row, each once. An index on those rows must start with type and key."""
    jumping = _jumping(_entries(*only))
    return KeySource(grouped=jumping, flat=jumping)


def _live(*columns: ColumnElement[Any]) -> KeySource:
    """The live keys, with these columns. Each has one row, so without a delimiter there is nothing to jump over."""
    entries = _entries(LIVE).add_columns(*columns)
    return KeySource(grouped=_jumping(entries), flat=entries.where(in_range(blobs.c.key)).limit(_MOST))


_row = blobs.c
_OBJECTS = _live(
    _row.size, _row.changed_at, _row.attributes["etag"].astext.label("etag"), to_hex(_row.checksum).label("sha256")
)
LIVE_KEYS = _live()


async def walk_keys(db: Database, type: str, keys: KeyRange, most: int) -> Sequence[AnyRow]:
    """The first live blobs of the range, in order, with only the first one of each group."""
    return await db.fetch(_OBJECTS.statement_for(keys), of_type=type, most=most, **keys.parameters())


async def first_keys(
    connection: Connection, type: str, keys: KeyRange, most: int, *sources: KeySource, **more: Any
) -> list[str]:
    """The first keys of the range that any of the sources has, in order, with only one of each group."""
    parameters = {"of_type": type, "most": most, **keys.parameters(), **more}
    found: list[str] = []
    for source in sources:
        listed = await connection.scalars(source.statement_for(keys), parameters)
        named = {keys.group_of(key) or key: key for key in [*found, *listed]}
        found = [named[name] for name in sorted(named)[:most]]
        if len(found) == most:
            parameters["end"] = found[-1]
    return found


async def key_batches(
    db: Database, type: str, keys: KeyRange, size: int, *sources: KeySource, **more: Any
) -> AsyncGenerator[list[str]]:
    """All of `first_keys`, holding no connection between batches."""
    while True:
        async with db.snapshot() as connection:
            found = await first_keys(connection, type, keys, size, *sources, **more)
        if found:
            yield found
        if len(found) < size:
            return
        keys = keys._replace(after=found[-1])
