"""Giving an order to every site, and taking their reports."""

import asyncio
from collections.abc import Sequence
from functools import partial
from uuid import UUID

from pydantic import BaseModel
from sqlalchemy import func, select

from primary_service.evidence import verdicts
from primary_service.site import Primary
from shared.db import orders, tables
from shared.db.engine import AnyRow, Connection
from shared.db.notices import notice
from shared.db.orders import OrderKind
from shared.evidence.comparing import manifest_page
from shared.evidence.orders import follow_orders
from shared.evidence.parts import Line
from shared.evidence.standing import SiteStanding, standings_in
from shared.site import ORDERED
from shared.wire.audits import Audit, PartState, Reverification
from shared.wire.errors import GeoblobError
from shared.wire.orders import AuditTask, ManifestPage, Order, PartReport
from shared.wire.recovery import RedoRequest


async def give(site: Primary, connection: Connection, kind: OrderKind, task: BaseModel, by: str) -> UUID:
    """Order this of the primary and each secondary. The caller is `administering`, so they hear of it at once."""
    now = (await connection.execute(select(func.now()))).scalar_one()
    secondaries = await connection.execute(select(tables.sites.c.name, tables.sites.c.last_contact_at))
    id = await orders.give(connection, kind, task, by, {site.name: now, **dict(secondaries.tuples().all())})
    await connection.execute(select(notice(ORDERED)))
    return id


async def review(site: Primary, id: UUID, kind: OrderKind) -> str:
    """Move an order on as far as the reports allow, and return how it stands, as JSON."""
    async with site.db.transaction() as connection:
        order = await orders.lock(connection, id, kind)
        if order.result:
            return str(order.result)
        state = await _advance(connection, order, await standings_in(connection, order, site.name))
    return state.model_dump_json()


async def take_report(site: Primary, name: str, id: UUID, report: PartReport | None) -> Order:
    """Store a site's report, and answer with the order as it is for that site. One that is not for it is closed."""
    async with site.db.transaction() as connection:
        try:
            order = await orders.lock(connection, id)
        except GeoblobError:
            return Order(site=name, is_closed=True, report=None)
        if not order.closed_at:
            await orders.record_report(connection, id, name, report)
            await _advance(connection, order, standings := await standings_in(connection, order, site.name))
            order = await orders.lock(connection, id)
    if order.closed_at or not (own := next((each for each in standings if each.name == name), None)):
        site.progress.wake()
        return Order(site=name, is_closed=True, report=None)
    answer = Order(site=name, is_closed=False, report=None if report or own.state == PartState.WAITING else own.report)
    if order.kind == OrderKind.REVERIFY:
        answer.reverify = RedoRequest.model_validate_json(order.task)
    else:
        answer.audit, answer.expected = AuditTask.model_validate_json(order.task), verdicts.expected_of(standings, name)
    return answer


async def manifest_for(site: Primary, name: str, id: UUID, type: str, after: str) -> ManifestPage:
    async with site.db.transaction() as connection:
        task = AuditTask.model_validate_json((await orders.lock(connection, id, OrderKind.AUDIT)).task)
    if name not in task.reaches or type not in task.types:
        raise GeoblobError("not_found", "The audit does not cover that.")
    return await manifest_page(site.db, task, task.reaches[name], type, after)


async def do_own_parts(site: Primary) -> None:
    async def awaiting() -> Sequence[UUID]:
        for id in (running := await orders.open_ones(site.db, OrderKind.AUDIT)):
            await review(site, id, OrderKind.AUDIT)
        if running:  # a silence ends one without any report
            asyncio.get_running_loop().call_later(site.settings.idle_pause, site.ordered.wake)
        return await orders.awaiting(site.db, site.name)

    line = Line(partial(take_report, site, site.name), partial(manifest_for, site, site.name))
    await follow_orders(site, line, awaiting)


async def _advance(connection: Connection, order: AnyRow, standings: list[SiteStanding]) -> Audit | Reverification:
    advance = verdicts.advance_audit if order.kind == OrderKind.AUDIT else verdicts.advance_reverify
    return await advance(connection, order, standings)
