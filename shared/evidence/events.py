"""Reading the log of events, from a cursor and within a token's reach."""

import re
import time
from collections.abc import AsyncGenerator, Collection, Iterable
from contextlib import aclosing
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, Self

from pydantic_core import from_json

from shared.db import events
from shared.db.engine import Database
from shared.units import to_microseconds
from shared.wire.access import Grant, Scope
from shared.wire.errors import GeoblobError
from shared.wire.events import Event, EventPage, EventRow, Kind, kinds_named
from shared.wire.keys import is_under

_SEARCH_FOR = 1.0
"""Seconds after which a page ends, however few events have matched."""
_OF_BLOBS = kinds_named("blob") | kinds_named("version")
_OF_HEALTH = kinds_named("problem") | kinds_named("warning") | {Kind.SITE_PROMOTED}


class Mark(NamedTuple):
    """A place between two events: a row's position, and how many of its events come before."""

    position: int = 0
    passed: int = 0
    epoch: int = 0
    """Of the primary that numbered the row, if the mark was made at one."""

    def __str__(self) -> str:
        return f"{self.position}.{self.passed}.{self.epoch}"

    @classmethod
    def parse(cls, cursor: str) -> Self:
        if not (match := re.fullmatch(r"([0-9]{1,18})\.([0-9]{1,4})\.([0-9]{1,9})", cursor)):
            raise GeoblobError("invalid_cursor", "The cursor is not a `next_cursor` of the events.")
        return cls(*map(int, match.groups()))

    @classmethod
    def at(cls, time: datetime) -> Self:
        return cls(max(to_microseconds(time), 0))


END = Mark(10**18 - 1)


def kinds_in(patterns: Iterable[str] | None) -> set[Kind] | None:
    """The kinds that the patterns name. None stands for every kind, also those that only a newer site knows."""
    return {kind for pattern in patterns for kind in kinds_named(pattern)} if patterns else None


@dataclass(frozen=True)
class Wanted:
    """Which events a reader wants. With a `reader`, only those that this token may see."""

    kinds: Collection[Kind] | None = None
    type: str | None = None
    prefix: str = ""
    reader: Grant | None = None

    @property
    def visible_kinds(self) -> Collection[Kind] | None:
        if not self.reader or self.reader.has(Scope.ADMIN):
            return self.kinds
        visible = _OF_BLOBS if self.reader.has(Scope.READ) else set()
        return (visible if self.reader.is_limited else visible | _OF_HEALTH).intersection(self.kinds or Kind)

    def takes(self, row: EventRow, key: str | None) -> bool:
        if self.type not in (None, row.type):
            return False
        if key is None:
            return not self.prefix
        return is_under(key, self.prefix) and (not self.reader or self.reader.covers(row.type or "", key))


async def page_from(db: Database, start: Mark, wanted: Wanted, limit: int, *, backwards: bool = False) -> EventPage:
    found: list[Event] = []
    deadline, reached = time.monotonic() + _SEARCH_FOR, start
    async with aclosing(walk(db, start, wanted, backwards=backwards)) as steps:
        async for event, mark in steps:
            if len(found) == limit or (time.monotonic() > deadline and reached != start):
                return EventPage(items=found, next_cursor=str(reached), has_more=True)
            found += filter(None, [event])
            reached = mark
    return EventPage(items=found, next_cursor=str(reached), has_more=False)


async def walk(
    db: Database, start: Mark, wanted: Wanted, *, backwards: bool = False
) -> AsyncGenerator[tuple[Event | None, Mark]]:
    """Each wanted event so far, with the mark beyond it. After each row there is a mark alone."""
    # A replaced primary may have gone on numbering, and taken its readers past its successor's first events.
    if start.epoch and not backwards and (later := await events.start_of_term_after(db, start.epoch)):
        start = min(start, Mark(later))
    position, kinds = start.position, wanted.visible_kinds
    while rows := await events.read(db, position, kinds, backwards=backwards):
        for row in rows:
            assert row.position and row.epoch
            items: list[dict[str, Any]] = from_json(row.items)
            for index, item in reversed([*enumerate(items)]) if backwards else enumerate(items):
                is_ahead = ((row.position, index) < start[:2]) == backwards
                if is_ahead and wanted.takes(row, item.get("key")):
                    event = Event(**vars(row) | item | {"id": f"{row.id.hex}-{index}"})
                    yield event, Mark(row.position, index + (not backwards), row.epoch)
            yield None, Mark(row.position + (not backwards), 0, row.epoch)
            position = row.position + (-1 if backwards else 1)
