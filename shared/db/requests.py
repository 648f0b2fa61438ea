"""Requests that go through many blobs, a batch at a time. They are rows, so they go on after a restart."""

import secrets
from datetime import timedelta
from enum import StrEnum
from uuid import UUID

from sqlalchemy import delete, func, insert, select, tuple_, update

from shared.db.catalog import selected
from shared.db.engine import AnyRow, Connection, Database
from shared.db.schema import Schema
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


async def record(connection: Connection, schema: Schema, action: Redo, request: RedoRequest) -> int:
    """Returns its id. That is not from the table's sequence, which logical replication leaves behind."""
    id, selection = secrets.randbits(53), request.model_dump(mode="json")
    await connection.execute(insert(schema.requests).values(id=id, action=action, selection=selection))
    return id


async def unfinished(db: Database, schema: Schema) -> list[int]:
    row = schema.requests.c
    return [id for (id,) in await db.fetch(select(row.id).where(row.finished_at.is_(None)))]


async def next_blobs(connection: Connection, schema: Schema, request: AnyRow) -> list[UUID]:
    """Move a locked request on by one batch of live keys, and return the ids of those that it selects.

    Going by key, it meets no blob twice.
    """
    row, selection = schema.blobs.c, RedoRequest.model_construct(**request.selection)  # it may have more fields
    wanted = selected(schema.blobs, selection)
    if selection.type is None:
        ahead = tuple_(row.type, row.key) > (request.after_type, request.after_key)
    else:  # beside `type =`, the index could not start at a pair
        ahead = wanted & (row.key > request.after_key)
    if selection.only_failed:
        wanted &= schema.failure.is_not(None)
    keys = schema.select_columns("id", "type", "key").add_columns(wanted.label("is_selected"))
    keys = keys.where(row.deleted_at.is_(None), ahead).order_by(row.type, row.key).limit(BATCH_COUNT)
    found = (await connection.execute(keys)).all()

    step = update(schema.requests).where(schema.requests.c.id == request.id)
    if len(found) < BATCH_COUNT:
        await connection.execute(step.values(finished_at=func.now()))
    else:
        await connection.execute(step.values(after_type=found[-1].type, after_key=found[-1].key))
    return [blob.id for blob in found if blob.is_selected]


async def forget_finished(db: Database, schema: Schema) -> None:
    await db.execute(delete(schema.requests).where(schema.requests.c.finished_at < func.now() - _KEEP_FINISHED))
