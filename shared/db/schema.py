"""A role's tables, as the code that serves both roles sees them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import BaseModel
from sqlalchemy import (
    ColumnElement,
    FromClause,
    MetaData,
    Select,
    Table,
    Text,
    and_,
    case,
    func,
    select,
)


@dataclass(frozen=True, eq=False)
class Schema:
    blobs: Table
    states: Table
    """Holds the verification columns. It may be `blobs` itself."""
    types: Table
    tokens: Table
    sites: Table
    identity: Table
    counts: Table
    requests: Table
    purges: Table
    expected: ColumnElement[bool]
    """On `states`: the live blobs that the site should hold."""
    held: ColumnElement[bool]
    """There is a copy here."""
    failure: ColumnElement[str]
    """On `states`: what is wrong with the blob at this site, if anything."""
    informed_until: ColumnElement[datetime]
    """The site knows of every delete and restore before this time."""

    @property
    def tables(self) -> MetaData:
        return self.blobs.metadata

    @property
    def readable(self) -> ColumnElement[bool]:
        return and_(self.held, self.states.c.verification_failure.is_(None))

    @property
    def last_modified(self) -> ColumnElement[datetime]:
        """When the key got this blob or description. It never goes back, though a restore may bring old rows back."""
        rewound_at = select(func.greatest(self.identity.c.restored_at, self.identity.c.rewound_at)).scalar_subquery()
        return func.greatest(self.blobs.c.changed_at, rewound_at, type_=self.blobs.c.changed_at.type)

    def select_columns(self, *names: str) -> Select[*tuple[Any, ...]]:
        derived = {
            "sha256": self.blobs.c.checksum,
            "file_name": file_name(self.blobs.c.id, self.states.c.generation),
            "readable": self.readable,
            "last_modified": self.last_modified,
            "failure": self.failure,
            "expected": self.expected,
        }
        known: dict[str, ColumnElement[Any]] = {**self.states.c, **self.blobs.c, **derived}
        source: FromClause = self.blobs
        if self.states is not self.blobs:
            source = self.blobs.outerjoin(self.states)  # a purged blob has no state
        return select(*(known[name].label(name) for name in names)).select_from(source)

    def select(self, model: type[BaseModel]) -> Select[*tuple[Any, ...]]:
        """Select the columns that fill this model of a blob."""
        return self.select_columns(*model.model_fields)


def file_name(id: ColumnElement[Any], generation: ColumnElement[int]) -> ColumnElement[str]:
    """A blob's name in the store: its id, and a suffix if it has come back after a purge."""
    return id.cast(Text) + case((generation > 0, "." + generation.cast(Text)), else_="")
