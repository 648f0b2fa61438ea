"""Requests to verify or download many blobs again. They are rows, so they go on after a restart."""

import time

from sqlalchemy import delete, insert, select, tuple_, update

from shared.db.catalog import selected
from shared.db.engine import Connection
from shared.site import Redo, Site
from shared.wire.recovery import Queued, RedoRequest
from shared.wire.replication import BATCH_COUNT

_ANSWER_WITHIN = 2.0


async def record(connection: Connection, site: Site, action: Redo, request: RedoRequest) -> int:
    requests = site.schema.requests
    statement = insert(requests).values(action=action, selection=request.model_dump()).returning(requests.c.id)
    id: int = (await connection.execute(statement)).scalar_one()
    return id


async def submit(site: Site, action: Redo, request: RedoRequest) -> Queued:
    """A small request is carried out before the answer; a large one goes on in the background."""
    await site.catalog.selected(request)  # so that a bad one is refused before it is recorded
    async with site.db.transaction() as connection:
        id = await record(connection, site, action, request)
        count, done = await _next_batch(connection, site, id)
    deadline = time.monotonic() + _ANSWER_WITHIN
    while not done and time.monotonic() < deadline:
        site.wake_workers()
        async with site.db.transaction() as connection:
            more, done = await _next_batch(connection, site, id)
        count += more
    site.wake_workers()
    return Queued(count=count, done=done)


async def carry_on(site: Site) -> bool:
    """One batch of each open request."""
    open_requests = await site.db.fetch(select(site.schema.requests.c.id))
    for (id,) in open_requests:
        async with site.db.transaction() as connection:
            await _next_batch(connection, site, id)
        site.wake_workers()
    return bool(open_requests)


async def _next_batch(connection: Connection, site: Site, id: int) -> tuple[int, bool]:
    """Returns how many blobs it covered, and whether the request has ended. Going by key, it meets no blob twice."""
    schema, requests, blobs = site.schema, site.schema.requests, site.schema.blobs
    this = requests.c.id == id
    if not (request := (await connection.execute(select(requests).where(this).with_for_update())).first()):
        return 0, True
    selection = RedoRequest(**request.selection)
    query = schema.select_columns("id", "type", "key").where(blobs.c.deleted_at.is_(None), selected(blobs, selection))
    query = query.where(tuple_(blobs.c.type, blobs.c.key) > (request.after_type, request.after_key))
    if selection.only_failed:
        query = query.where(schema.failure.is_not(None))
    if request.action == Redo.RESYNC:
        query = query.where(schema.expected)
    rows = (await connection.execute(query.order_by(blobs.c.type, blobs.c.key).limit(BATCH_COUNT))).all()

    machine, event = site.redo_events[request.action]
    await machine.fire_on(connection, event, [row.id for row in rows])
    if done := len(rows) < BATCH_COUNT:
        await connection.execute(delete(requests).where(this))
    else:
        await connection.execute(update(requests).where(this).values(after_type=rows[-1].type, after_key=rows[-1].key))
    return len(rows), done
