"""Putting good copies of known blobs in place: first the files, with no lock held, and then the rows.

A purge may pass in between. It retires the file's name, so the row tells, and the file is removed again.
"""

from collections.abc import Mapping
from uuid import UUID

from sqlalchemy import ColumnElement

from shared.db.blob_rows import select_columns
from shared.db.columns import among, with_ids
from shared.db.engine import Connection, Database
from shared.db.tables import blobs
from shared.store.contract import FileError
from shared.store.drafts import Draft, Drafts
from shared.work.moves import Outcome, lock_rows
from shared.work.sync import sync


async def replace_copies(
    db: Database, drafts: Drafts, copies: Mapping[UUID, Draft], only: ColumnElement[bool]
) -> tuple[dict[UUID, str], dict[UUID, FileError]]:
    """Make the drafts that match their checksums the blobs' files. Returns the names of those, and the failures."""
    known = await db.fetch(select_columns("id", "file_name", "sha256").where(with_ids(blobs, [*copies], only)))
    names = {row.id: row.file_name for row in known if copies[row.id].sha256 == row.sha256}
    failures = await drafts.place({name: copies[id] for id, name in names.items()})
    async with db.transaction() as connection:
        placed = await still_named(connection, drafts, {id: name for id, name in names.items() if name not in failures})
        await sync.fire(connection, "adopt", [Outcome(id, copies[id].sha256) for id in placed])
    return placed, {id: failures[name] for id, name in names.items() if name in failures}


async def still_named(connection: Connection, drafts: Drafts, placed: Mapping[UUID, str]) -> dict[UUID, str]:
    """Lock these blobs, and return those whose file name no purge has retired. The other files are removed."""
    await lock_rows(connection, [*placed])
    rows = await connection.execute(select_columns("id", "file_name").where(among(blobs.c.id, [*placed])))
    retired = {row.id for row in rows if row.file_name != placed[row.id]}
    drafts.to_remove.update(placed[id] for id in retired)
    return {id: name for id, name in placed.items() if id not in retired}
