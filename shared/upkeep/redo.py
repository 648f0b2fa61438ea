"""Carrying out the requests that go through many blobs."""

import time

from sqlalchemy import delete, select, update

from shared.db import requests, role
from shared.db.engine import AnyRow, Connection
from shared.db.requests import Redo
from shared.db.tables import requests as table
from shared.site import Site
from shared.wire.errors import GeoblobError
from shared.wire.recovery import Queued, RedoRequest

_ANSWER_WITHIN = 2.0


async def submit(site: Site, action: Redo, request: RedoRequest) -> Queued:
    """Record a request. A small one is carried out before the answer; a large one goes on in the background."""
    await site.catalog.selected(request)  # so that a bad one is refused before it is recorded
    async with site.db.transaction() as connection:
        id = await requests.record(connection, action, request)
        if (queued := await _next_batch(connection, site, id)).done:  # nobody will ask after it
            await connection.execute(delete(table).where(table.c.id == id))
            queued.id = None
    deadline = time.monotonic() + _ANSWER_WITHIN
    site.wake_workers()
    while not queued.done and time.monotonic() < deadline:
        queued = await _advance(site, id)
    site.to_redo.wake()
    return queued


async def carry_on(site: Site) -> bool:
    """One batch of each unfinished request. True if one is still unfinished."""
    progress = [await _advance(site, id) for id in await requests.unfinished(site.db)]
    if more := not all(each.done for each in progress):
        site.to_redo.wake()
    return more


async def progress_of(site: Site, id: int) -> Queued:
    if found := await site.db.fetch(select(table).where(table.c.id == id)):
        return _progress(found[0])
    raise GeoblobError("not_found", "There is no such request. One is forgotten a day after its end, or in a failover.")


async def _advance(site: Site, id: int) -> Queued:
    async with site.db.transaction() as connection:
        queued = await _next_batch(connection, site, id)
    site.wake_workers()
    return queued


async def _next_batch(connection: Connection, site: Site, id: int) -> Queued:
    """Carry out one batch. The count is in the row, because several processes may take turns at one request."""
    await role.hold(connection, site.role)
    request = (await connection.execute(select(table).where(table.c.id == id).with_for_update())).one()
    if not request.finished_at:
        count = await site.carry_out(connection, request, await requests.next_blobs(connection, request))
        counting = update(table).where(table.c.id == id).values(count=table.c["count"] + count)
        request = (await connection.execute(counting.returning(table))).one()
    return _progress(request)


def _progress(request: AnyRow) -> Queued:
    return Queued(id=request.id, count=request._mapping["count"], done=bool(request.finished_at))
