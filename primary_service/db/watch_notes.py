"""What the primary has made of the events so far."""

from typing import NamedTuple

from pydantic import AwareDatetime, BaseModel
from sqlalchemy import select
from sqlalchemy.dialects.postgresql import insert

from shared.db.engine import Database
from shared.db.tables import watch_notes

_READ = select(watch_notes.c.notes)


class Burst(BaseModel):
    """A run of deletes and overwrites in one type."""

    type: str
    since: AwareDatetime
    last_at: AwareDatetime
    gone: int = 0
    """How many of the blobs that the type had at its start have lost their key."""
    judged_at: int = 0
    """What `gone` was when it was last compared with the type's size."""
    extensions: int = 0
    """How many whole hours it has gone on for."""
    gone_before: int = 0
    """What `gone` was at the end of the last of those."""
    is_mass_change: bool = False
    has_ended: bool = False


class Raised(NamedTuple):
    """A problem or a warning that has not been cleared."""

    family: str
    site: str
    code: str
    about: str | None = None
    since: str | None = None


class Notes(BaseModel):
    cursor: str = "0.0.0"
    raised: set[Raised] = set()
    bursts: list[Burst] = []
    """The running ones, and the mass changes that are still warned of."""


async def read(db: Database) -> Notes:
    return Notes(**found[0].notes) if (found := await db.fetch(_READ)) else Notes()


async def write(db: Database, notes: Notes) -> None:
    values = {"notes": notes.model_dump(mode="json")}
    await db.execute(
        insert(watch_notes).values(values).on_conflict_do_update(index_elements=["singleton"], set_=values)
    )
