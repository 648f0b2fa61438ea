"""Requests that go through many blobs, a batch at a time. They are rows, so they go on after a restart."""

import secrets
from datetime import timedelta
from enum import StrEnum
from uuid import UUID

from sqlalchemy import delete, func, insert, select, tuple_, update

from shared.db.blob_rows import FAILURE, LIVE, select_columns
from shared.db.catalog import selected
from shared.db.engine import AnyRow, Connection, Database
from shared.db.tables import blobs, requests
from shared.wire.recovery import RedoRequest
from shared.wire.replication import BATCH_COUNT

_KEEP_FINISHED = timedelta(days=1)


class Redo(StrEnum):
    """What can be asked for many blobs at once."""

    REVERIFY = "reverify"
    DISTRUST = "distrust"
    """Like reverify, but the blobs do not count as verified meanwhile."""
    RESYNC = "resync"
    SELECT = "select"
    """Decide anew which blobs a secondary wants."""
    PRUNE = "prune"


async def record(connection: Connection, action: Redo, request: RedoRequest) -> int:
    """Record a request, and return its id. It is random, since logical replication leaves a sequence behind."""
    id, selection = secrets.randbits(53), request.model_dump(mode="json")
    await connection.execute(insert(requests).values(id=id, action=action, selection=selection))
    return id


async def unfinished(db: Database) -> list[int]:
    row = requests.c
    return [id for (id,) in await db.fetch(select(row.id).where(row.finished_at.is_(None)))]


async def next_blobs(connection: Connection, request: AnyRow) -> list[UUID]:
    """Move a locked request on by one batch of live keys, and return the ids of those that it selects.

    Going by key, it meets no blob twice.
    """
    row, selection = blobs.c, RedoRequest.model_construct(**request.selection)  # it may have more fields
    wanted = selected(selection)
    if selection.type is None:
        ahead = tuple_(row.type, row.key) > (request.after_type, request.after_key)
    else:  # beside `type =`, the index could not start at a pair
        ahead = wanted & (row.key > request.after_key)
    if selection.only_failed:
        wanted &= FAILURE.is_not(None)
    keys = select_columns("id", "type", "key").add_columns(wanted.label("is_selected"))
    keys = keys.where(LIVE, ahead).order_by(row.type, row.key).limit(BATCH_COUNT)
    found = (await connection.execute(keys)).all()

    step = update(requests).where(requests.c.id == request.id)
    if len(found) < BATCH_COUNT:
        await connection.execute(step.values(finished_at=func.now()))
    else:
        await connection.execute(step.values(after_type=found[-1].type, after_key=found[-1].key))
    return [blob.id for blob in found if blob.is_selected]


async def forget_finished(db: Database) -> None:
    await db.execute(delete(requests).where(requests.c.finished_at < func.now() - _KEEP_FINISHED))
