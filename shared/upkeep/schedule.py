"""Verifying every blob again once a period, spread evenly over it."""

import asyncio
from datetime import timedelta
from uuid import UUID

from sqlalchemy import func, select, true, update

from shared.db import counts
from shared.db.blob_rows import EXPECTED
from shared.db.tables import identity, states, types
from shared.site import Site
from shared.wire.blobs import VerificationState as State
from shared.wire.replication import BATCH_BYTES, BATCH_COUNT
from shared.work.verification import verification

# Blobs are taken oldest first at a steady pace, but not in the first tenth of the period after their last check.
_REST = 0.1


async def recheck_due(site: Site) -> bool:
    row, period = states.c, timedelta(seconds=site.settings.reverify_every)
    succeeded = verification.is_in(State.SUCCEEDED)
    rested = select(row.id, row.size, row.verified_at).where(
        row.type == types.c.name, EXPECTED, succeeded, row.verified_at < func.now() - period * _REST
    )
    of_each_type = rested.order_by(row.verified_at).limit(BATCH_COUNT).lateral()
    oldest = select(of_each_type).join_from(types, of_each_type, true()).order_by(of_each_type.c.verified_at)

    async with site.db.transaction() as connection:
        groups = await counts.totals(connection)
        if sum(group.blobs for group in groups if group.rechecking) >= BATCH_COUNT:
            return False
        now, last_pass = (await connection.execute(select(func.now(), identity.c.rechecked_at))).one()
        owed = int(sum(group.blobs for group in groups) * (now - last_pass) / (period * (1 - _REST)))
        ids: list[UUID] = []
        size = 0
        for blob in await connection.execute(oldest.limit(BATCH_COUNT)):
            if size >= BATCH_BYTES or (len(ids) >= owed and now - blob.verified_at < period):
                break
            ids.append(blob.id)
            size += blob.size
        if ids:
            await connection.execute(update(identity).values(rechecked_at=now))
            await verification.fire_on(connection, "recheck", ids, succeeded)
    if ids:
        site.to_verify.wake()
        await asyncio.sleep(size / site.settings.reverify_rate)
    return len(ids) == BATCH_COUNT or size >= BATCH_BYTES
