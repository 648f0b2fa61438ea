"""Searching a site's blobs, deleted keys and trash, by a name as a person reads it and by the state of the copy."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from pydantic import BaseModel
from sqlalchemy import ColumnElement, and_, false, func, or_, select, true, tuple_

from shared.db.blob_rows import EXCLUDED, EXPECTED, FAILURE, HELD, IN_TRASH, LIVE, VERSION, VERSION_OR_MARKER
from shared.db.catalog import Catalog, under_prefix
from shared.db.cursors import decode_cursor, encode_cursor
from shared.db.engine import as_dicts
from shared.db.tables import blobs, states
from shared.wire.blobs import Blob, Page
from shared.wire.errors import GeoblobError
from shared.wire.keys import CONTROL_CHARACTER, MAX_KEY_BYTES, check_prefix
from shared.wire.locks import Lock
from shared.wire.recovery import TrashedBlob

_SPACES = "".join(character for character in map(chr, range(0x3001)) if unicodedata.category(character) == "Zs")
# As `printable` writes them. No key holds a surrogate.
_ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u(?!d[89a-f])[0-9a-f]{4}|U00(?:0[1-9a-f]|10)[0-9a-f]{4})")


class CopyState(StrEnum):
    VERIFIED = "verified"
    WAITING = "waiting"
    FAILED = "failed"
    EXCLUDED = "excluded"


class FoundBlob(Lock, Blob):
    expected: bool
    verified_at: datetime | None
    failure: str | None

    @property
    def copy_state(self) -> CopyState:
        if not self.expected:
            return CopyState.EXCLUDED
        return CopyState.FAILED if self.failure else CopyState.VERIFIED if self.verified_at else CopyState.WAITING


class DeletedKey(BaseModel):
    """A key that has versions, but no live blob."""

    type: str
    key: str
    version_count: int
    deleted_at: datetime


@dataclass(frozen=True)
class Search:
    """What to look for. No index serves `text`, so a search for something rare reads every row of the chosen types."""

    visible_types: Sequence[str]
    visible_prefix: str
    type: str
    """Empty for all that are visible."""
    text: str
    """Any part of a key, or the start of `TYPE/KEY`. The type that it names need not be the chosen one."""

    def matches(self) -> ColumnElement[bool]:
        found = and_(blobs.c.type.in_(self._chosen_types), _has(blobs.c.key, self.text))
        if named := self._named:
            found = or_(found, and_(blobs.c.type == named[0], _has(blobs.c.key, named[1], anchor="^")))
        return and_(found, under_prefix(self.visible_prefix))

    def folders(self) -> list[tuple[str, str]]:
        """Each type and prefix that the text could be the whole name of."""
        places = [*filter(None, [self._named]), *((type, self.text) for type in self._chosen_types if self.text)]
        folders = []
        for type, name in places:
            with suppress(GeoblobError):
                folders.append((type, check_prefix(name)))
        return folders

    @property
    def searched_types(self) -> set[str]:
        return {*self._chosen_types, *(self._named or ())[:1]}

    @property
    def _chosen_types(self) -> Sequence[str]:
        return [self.type] if self.type else self.visible_types

    @property
    def _named(self) -> tuple[str, str] | None:
        type, slash, rest = self.text.partition("/")
        return (type, rest) if slash and type in self.visible_types else None


async def search_blobs(
    catalog: Catalog, search: Search, state: CopyState | None, cursor: str | None, limit: int
) -> Page[FoundBlob]:
    only = [LIVE, search.matches(), _in_state(state)]
    return await catalog.listing(FoundBlob, ("type", "key"), cursor, limit, *only)


async def search_deleted(catalog: Catalog, search: Search, cursor: str | None, limit: int) -> Page[DeletedKey]:
    row, live, order = blobs.c, blobs.alias("live").c, ("type", "key")
    only = [VERSION_OR_MARKER, search.matches()]
    if cursor:
        after = decode_cursor(cursor, order)
        only += [row.type >= after[0], tuple_(row.type, row.key) > after]
    totals = func.count().filter(VERSION).label("version_count"), func.max(row.deleted_at).label("deleted_at")
    keys = select(row.type, row.key, *totals).where(*only).group_by(*order).order_by(*order).subquery().c
    holder = select(live.id).where(live.type == keys.type, live.key == keys.key, live.deleted_at.is_(None))
    deleted = select(*keys).where(keys.version_count > 0, holder.scalar_subquery().is_(None))
    rows = await catalog.db.fetch(deleted.order_by(keys.type, keys.key).limit(limit + 1))
    items = [DeletedKey(**row) for row in as_dicts(rows[:limit])]
    return Page(items=items, next_cursor=encode_cursor(items[-1], order) if rows[limit:] else None)


async def search_trash(catalog: Catalog, search: Search, cursor: str | None, limit: int) -> Page[TrashedBlob]:
    only = [IN_TRASH, HELD, search.matches()]
    return await catalog.listing(TrashedBlob, ("type", "key", "id"), cursor, limit, *only)


def _has(key: ColumnElement[str], text: str, anchor: str = "") -> ColumnElement[bool]:
    """Whether the key holds something that looks like the text on a page. Any kind of space matches any other."""
    if not text:
        return true()
    patterns = [
        "".join(f"[{_SPACES}]" if character in _SPACES else re.escape(character) for character in spelling)
        for spelling in sorted(_spellings(text))
        if len(spelling) <= MAX_KEY_BYTES and not CONTROL_CHARACTER.search(spelling)
    ]
    return key.regexp_match(f"{anchor}(?:{'|'.join(patterns)})") if patterns else false()


def _spellings(text: str) -> set[str]:
    """The text as typed and with a page's escapes undone, each with its accents composed and apart."""
    readings = {text, _ESCAPE.sub(lambda escape: chr(int(escape[1][1:], 16)), text)}
    return readings | {unicodedata.normalize(form, reading) for reading in readings for form in ("NFC", "NFD")}


def _in_state(wanted: CopyState | None) -> ColumnElement[bool]:
    state = states.c
    sound = and_(EXPECTED, FAILURE.is_(None))
    unverified = and_(EXPECTED, state.unverified_since.is_not(None))  # an index holds just these
    return {
        None: true(),
        CopyState.VERIFIED: and_(sound, state.verified_at.is_not(None)),
        CopyState.WAITING: and_(unverified, FAILURE.is_(None), state.verified_at.is_(None)),
        CopyState.FAILED: and_(unverified, FAILURE.is_not(None)),
        CopyState.EXCLUDED: EXCLUDED,
    }[wanted]
