"""Holding a writer until enough secondaries have verified its blobs. The feed names them, and each site confirms."""

import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any
from uuid import UUID, uuid4

from sqlalchemy import Uuid, all_, bindparam, delete, func, insert, literal, select, update

from primary_service.db import blobs
from primary_service.db.copies import CONFIRMATION_LASTS, fewest_wanting
from primary_service.site import CONFIRMED, Primary
from shared.db import locks
from shared.db.blob_rows import KEPT
from shared.db.columns import UNSYNCED, Literals, among
from shared.db.notices import notice
from shared.db.role import RoleChanged
from shared.db.tables import waits
from shared.tasks import wait_for
from shared.wire.errors import GeoblobError
from shared.wire.replication import BATCH_COUNT

_LOOK_FOR_DELETES = 0.25


async def until_verified(
    site: Primary, ids: Sequence[UUID], secondaries: int, timeout: float, *, or_successors: bool = False, **stored: Any
) -> None:
    """Wait for so many secondaries to verify these blobs. A timeout's error describes the write by `stored`.

    Secondaries copy nothing from the trash. With `or_successors`, a blob that goes there meanwhile is stood for by
    the one that has its key then, if any.
    """
    deadline = time.monotonic() + timeout
    if ids and secondaries:
        with suppress(RoleChanged):  # that error would tell the client that the write was not carried out
            await site.sequence()  # else the wait would end the polls first, and cost the blobs another round trip
    for start in range(0, len(ids) if secondaries else 0, BATCH_COUNT):
        batch, reached = {*ids[start : start + BATCH_COUNT]}, None
        while batch and (reached := await _wait(site, [*batch], secondaries, deadline, or_successors)) is None:
            batch = await blobs.kept_or_successors(site.db, [*batch])
        if reached is not None and reached < secondaries:
            detail = f"Stored, but so far verified at {reached} of the {secondaries} secondaries that were asked for."
            if (wanting := await fewest_wanting(site.db, batch)) < secondaries:
                detail += f" It is wanted at {wanting}: check the sites' filters and the type's replication."
            raise GeoblobError("replication_timeout", detail, **stored)


async def confirm(site: Primary, name: str, ids: Sequence[UUID]) -> None:
    async with site.db.transaction() as connection:
        await locks.take(connection, locks.Lock.WAITS)
        unconfirmed = update(waits).where(among(waits.c.blob_id, ids), all_(waits.c.confirmed_by) != name, UNSYNCED)
        await connection.execute(unconfirmed.values(confirmed_by=func.array_append(waits.c.confirmed_by, name)))
        await connection.execute(select(notice(CONFIRMED)))
    site.confirmed.wake()


async def _wait(site: Primary, ids: list[UUID], secondaries: int, deadline: float, while_live: bool) -> int | None:
    """Wait for one batch, and return the least number of secondaries that any of its blobs has reached.

    With `while_live`, None as soon as one of them is in the trash.
    """
    waiter, lifetime = uuid4(), timedelta(seconds=max(deadline - time.monotonic(), 0) + 60)
    rows = select(func.unnest(bindparam("ids", ids, Literals(Uuid))), literal(waiter), func.now() + lifetime)
    begin = insert(waits).from_select(["blob_id", "waiter", "expires_at"], rows)
    mine = waits.c.waiter == waiter
    least = select(func.coalesce(func.min(func.cardinality(waits.c.confirmed_by)), 0)).where(mine)
    async with site.announcing() as (connection, _):
        await connection.execute(begin)
    try:
        while True:
            confirmed = site.confirmed.listen()
            reached: int = (await site.db.fetch(least))[0][0]
            if reached >= secondaries or (left := deadline - time.monotonic()) <= 0 or site.stopping.is_set():
                return reached
            if while_live and await site.catalog.which_of(ids, ~KEPT):
                return None
            await wait_for(confirmed, min(left, _LOOK_FOR_DELETES if while_live else site.settings.idle_pause))
    finally:
        with suppress(GeoblobError):  # they expire
            async with site.db.transaction() as connection:
                await locks.take(connection, locks.Lock.WAITS)
                await connection.execute(
                    update(waits).where(mine, UNSYNCED).values(expires_at=func.now())
                    if len(ids) == 1
                    else delete(waits).where(mine, UNSYNCED)
                )
                await connection.execute(delete(waits).where(waits.c.expires_at < func.now() - CONFIRMATION_LASTS))
