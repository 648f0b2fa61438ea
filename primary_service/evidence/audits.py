"""Beginning an audit or a reverify of all sites, and waiting for one."""

import asyncio
import time
from uuid import UUID

from sqlalchemy import select

from primary_service.db import feed
from primary_service.evidence import orders
from primary_service.site import Primary
from shared.db import events, tables, types
from shared.db.orders import OrderKind, open_ones
from shared.wire.audits import Audit, AuditRequest, Reverification
from shared.wire.blobs import Blob
from shared.wire.errors import GeoblobError
from shared.wire.events import Kind
from shared.wire.orders import AuditTask, Reach
from shared.wire.recovery import RedoRequest

_MOST_AT_ONCE = 8


async def begin_audit(site: Primary, request: AuditRequest, by: str) -> UUID:
    if request.type:
        await site.catalog.check_type(request.type)
    if len(await open_ones(site.db, OrderKind.AUDIT)) >= _MOST_AT_ONCE:
        raise GeoblobError("too_busy", f"{_MOST_AT_ONCE} audits are running. Wait for one to end.")
    async with site.without_writers() as (_, _, as_of):  # so every write is wholly before this time, or after it
        pass
    position = await feed.head_covering_all(site.db, site.sequence)
    async with site.administering() as connection:
        all_types = await types.listed(connection)
        disabled = [type.name for type in all_types if not type.replication_enabled]
        secondaries = await connection.execute(select(tables.sites.c.name, tables.sites.c.controls))
        reaches = {name: Reach(controls=controls, disabled_types=disabled) for name, controls in secondaries}
        task = AuditTask(
            **vars(request),
            as_of=as_of,
            position=position,
            types=[request.type] if request.type else [type.name for type in all_types],
            reaches=reaches | {site.name: Reach()},
        )
        id = await orders.give(site, connection, OrderKind.AUDIT, task, by)
        await events.record(connection, Kind.AUDIT_STARTED, by, id=id, **request.model_dump(exclude_defaults=True))
    site.ordered.wake()
    return id


async def begin_reverify(site: Primary, request: RedoRequest, by: str) -> UUID:
    await site.catalog.selected(request)
    if request.type and request.key and not request.only_failed:  # a mistyped name must not pass for a good reading
        await site.catalog.find(Blob, request.type, request.key)
    async with site.administering() as connection:
        id = await orders.give(site, connection, OrderKind.REVERIFY, request, by)
        asked = request.model_dump(exclude_defaults=True)
        await events.record(connection, Kind.REVERIFY_REQUESTED, by, **asked, all_sites=True)
    site.ordered.wake()
    return id


async def audit_within(site: Primary, id: UUID, seconds: float) -> Audit:
    """The audit once it has finished, or as it stands after so long."""
    started = time.monotonic()
    while True:
        audit = Audit.model_validate_json(await orders.review(site, id, OrderKind.AUDIT))
        waited = time.monotonic() - started
        if audit.finished_at or waited >= seconds or site.stopping.is_set():
            return audit
        await asyncio.sleep(min(0.03 + waited / 10, 0.5, seconds - waited))


async def reverification(site: Primary, id: UUID) -> Reverification:
    return Reverification.model_validate_json(await orders.review(site, id, OrderKind.REVERIFY))
