"""The orders that this site has given as a primary, and each site's part in them."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any
from uuid import UUID, uuid4

from pydantic import BaseModel
from sqlalchemy import bindparam, delete, func, insert, select, update

from shared.db.engine import AnyRow, Connection, Database
from shared.db.tables import order_parts, orders
from shared.wire.errors import GeoblobError
from shared.wire.orders import PartReport

_OPEN_FOR = timedelta(days=7)
"""How long a reverify waits for a site that is down."""

_order, _part = orders.c, order_parts.c
_WITH_NOW = select(orders, func.clock_timestamp().label("now"))
_is_undone = select(~_part.is_done).where(_part.order_id == _order.id, _part.site == bindparam("of_site"))
_OPEN = select(_order.id).where(_order.closed_at.is_(None)).order_by(_order.created_at)
_AWAITING = _OPEN.where(_is_undone.scalar_subquery())


class OrderKind(StrEnum):
    AUDIT = "audit"
    REVERIFY = "reverify"


async def give(
    connection: Connection, kind: OrderKind, task: BaseModel, by: str, last_heard: Mapping[str, datetime | None]
) -> UUID:
    """Record an order to these sites. A site's silence counts from when it was last heard."""
    await connection.execute(insert(orders).values(id=(id := uuid4()), kind=kind, task=task.model_dump_json(), by=by))
    parts = [{"order_id": id, "site": name, "heard_at": heard_at} for name, heard_at in last_heard.items()]
    await connection.execute(insert(order_parts), parts)
    return id


async def awaiting(db: Database, site: str) -> list[UUID]:
    return [id for (id,) in await db.fetch(_AWAITING, of_site=site)]


async def open_ones(db: Database, kind: OrderKind) -> list[UUID]:
    return [id for (id,) in await db.fetch(_OPEN.where(_order.kind == kind))]


async def lock(connection: Connection, id: UUID, kind: OrderKind | None = None) -> AnyRow:
    found = _WITH_NOW.where(_order.id == id).with_for_update()
    if not (order := (await connection.execute(found)).first()) or kind not in (None, order.kind):
        raise GeoblobError("not_found", f"There is no such {kind or 'order'}. Only the site that began it knows of it.")
    return order


async def parts_of(connection: Connection, id: UUID) -> Sequence[AnyRow]:
    return (await connection.execute(select(order_parts).where(_part.order_id == id).order_by(_part.site))).all()


async def record_report(connection: Connection, id: UUID, site: str, report: PartReport | None) -> None:
    """Note that a site was heard, and store its report. Once it is done, a late report changes nothing."""
    news = {"report": report.model_dump_json(), "is_done": report.is_done} if report else {}
    its_own = update(order_parts).where(_part.order_id == id, _part.site == site, ~_part.is_done)
    await connection.execute(its_own.values(heard_at=func.now(), **news))


async def change(connection: Connection, id: UUID, **values: Any) -> None:
    await connection.execute(update(orders).where(_order.id == id).values(values))


async def close(connection: Connection, id: UUID, result: BaseModel) -> None:
    await change(connection, id, closed_at=func.now(), result=result.model_dump_json())


async def drop_open(connection: Connection) -> None:
    """Forget the unfinished ones, since no site will report to a former primary."""
    await connection.execute(delete(orders).where(_order.closed_at.is_(None)))


async def latest(db: Database, kind: OrderKind, limit: int, before: datetime | None = None) -> Sequence[AnyRow]:
    newest_first = _WITH_NOW.where(_order.kind == kind).order_by(_order.created_at.desc()).limit(limit)
    return await db.fetch(newest_first.where(_order.created_at < before) if before else newest_first)


async def forget_old(db: Database, retention: float) -> None:
    for kind, age in ((OrderKind.AUDIT, max(timedelta(seconds=retention), _OPEN_FOR)), (OrderKind.REVERIFY, _OPEN_FOR)):
        await db.execute(delete(orders).where(_order.kind == kind, _order.created_at < func.now() - age))
