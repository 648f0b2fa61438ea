"""Requests that go through many blobs, a batch at a time. They are rows, so they go on after a restart."""

import secrets
from collections.abc import Sequence
from datetime import timedelta
from enum import StrEnum
from typing import Any
from uuid import UUID

from sqlalchemy import ColumnElement, delete, func, insert, select, tuple_, update

from shared.db.blob_rows import FAILURE, KEPT, LIVE, VERSION_OR_MARKER, select_columns
from shared.db.catalog import selected
from shared.db.counts import open_requests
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


async def progress(db: Database) -> list[AnyRow]:
    """Where each unfinished request is. It differs from one call to the next while they move on."""
    row = requests.c
    return [
        *await db.fetch(
            select(row.id, row.after_type, row.after_key, row.after_version).where(row.finished_at.is_(None))
        )
    ]


async def is_distrusting(connection: Connection) -> bool:
    return bool(await connection.scalar(select(open_requests(requests.c.action == Redo.DISTRUST))))


async def next_blobs(connection: Connection, request: AnyRow) -> list[UUID]:
    """Move a locked request on by one batch, and return the ids of the blobs in it that it selects.

    It goes through the live blobs by key, and then through the versions.
    """
    if request.after_version:
        return await _next_versions(connection, request)
    ids, request = await _next_live(connection, request)
    return [*ids, *await _next_versions(connection, request)] if request.after_version else ids


async def _next_live(connection: Connection, request: AnyRow) -> tuple[list[UUID], AnyRow]:
    found = await _next(connection, request, LIVE, {})
    if len(found) < BATCH_COUNT:
        reached = {"after_type": "", "after_key": "", "after_time": func.now(), "after_version": UUID(int=0)}
    else:
        reached = {"after_type": found[-1].type, "after_key": found[-1].key}
    return _selected(found), await _record(connection, request, reached)


async def _next_versions(connection: Connection, request: AnyRow) -> list[UUID]:
    after = {"deleted_at": request.after_time, "id": request.after_version}
    found = await _next(connection, request, VERSION_OR_MARKER, after)
    if len(found) < BATCH_COUNT:
        await _record(connection, request, {"finished_at": func.now()})
    else:
        names = ("after_version", "after_type", "after_key", "after_time")
        await _record(connection, request, dict(zip(names, found[-1], strict=False)))
    return _selected(found)


async def _next(
    connection: Connection, request: AnyRow, kind: ColumnElement[bool], within_key: dict[str, Any]
) -> Sequence[AnyRow]:
    row, selection = blobs.c, RedoRequest.model_construct(**request.selection)  # it may have more fields
    wanted = selected(selection)
    after = {"key": request.after_key, **within_key}
    if selection.type is None:  # beside `type =`, the index could not start at a tuple that begins with the type
        after = {"type": request.after_type, **after}
    order = [row[name] for name in after]
    ahead = tuple_(*order) > tuple(after.values())
    if selection.type is not None:
        ahead &= wanted & (row.key >= request.after_key)
    if selection.only_failed:
        wanted &= FAILURE.is_not(None)
    rows = select_columns("id", "type", "key", "deleted_at").add_columns((wanted & KEPT).label("is_selected"))
    return (await connection.execute(rows.where(kind, ahead).order_by(*order).limit(BATCH_COUNT))).all()


async def _record(connection: Connection, request: AnyRow, reached: dict[str, Any]) -> AnyRow:
    step = update(requests).where(requests.c.id == request.id).values(reached)
    return (await connection.execute(step.returning(requests))).one()


def _selected(found: Sequence[AnyRow]) -> list[UUID]:
    return [blob.id for blob in found if blob.is_selected]


async def forget_finished(db: Database) -> None:
    await db.execute(delete(requests).where(requests.c.finished_at < func.now() - _KEEP_FINISHED))
