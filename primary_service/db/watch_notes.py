"""What the primary has made of the events so far."""

from pydantic import AwareDatetime, BaseModel
from sqlalchemy import select
from sqlalchemy.dialects.postgresql import insert

from shared.db.engine import Database
from shared.db.tables import watch_notes

_READ = select(watch_notes.c.notes)


class Burst(BaseModel):
    """A run of deletes and overwrites in one type."""

    since: AwareDatetime
    last_at: AwareDatetime
    gone: int = 0
    """How many of the blobs that the type had at its start have lost their key."""
    judged_at: int = 0
    """What `gone` was when it was last compared with the type's size."""
    extensions: int = 0
    is_mass_change: bool = False


class Notes(BaseModel):
    cursor: str = "0.0"
    raised: set[tuple[str, str, str, str | None]] = set()
    """The problems and warnings that have not been cleared: which of the two, the site, the code and its subject."""
    bursts: dict[str, Burst] = {}


async def read(db: Database) -> Notes:
    return Notes(**found[0].notes) if (found := await db.fetch(_READ)) else Notes()


async def write(db: Database, notes: Notes) -> None:
    values = {"notes": notes.model_dump(mode="json")}
    await db.execute(
        insert(watch_notes).values(values).on_conflict_do_update(index_elements=["singleton"], set_=values)
    )
