"""Where each site stands in an order, by its last report."""

from datetime import datetime
from typing import Any, NamedTuple, Self

from shared.db import orders
from shared.db.engine import AnyRow, Connection
from shared.wire.audits import PartState, Reverification, SiteReading
from shared.wire.orders import PartReport
from shared.wire.status import SILENCE_LIMIT, Role

_SILENT = "It has not answered. Check that it is running, that it reaches the primary, and that it is newer than 0.1.0."


class SiteStanding(NamedTuple):
    name: str
    role: Role
    state: PartState
    report: PartReport

    @classmethod
    def of(cls, part: AnyRow, primary: str, now: datetime) -> Self:
        report = PartReport.model_validate_json(part.report) if part.report else PartReport(began_at=now)
        state = PartState.DONE if part.is_done else PartState.WORKING if part.report else PartState.WAITING
        if not part.is_done and (not part.heard_at or now - part.heard_at > SILENCE_LIMIT):
            state, report.trouble = PartState.SILENT, _SILENT
        return cls(part.site, Role.PRIMARY if part.site == primary else Role.SECONDARY, state, report)

    @property
    def is_over(self) -> bool:
        return self.state in (PartState.DONE, PartState.SILENT)

    @property
    def shown(self) -> dict[str, Any]:
        return {"name": self.name, "role": self.role, "state": self.state, "trouble": self.report.trouble}


async def standings_in(connection: Connection, order: AnyRow, primary: str) -> list[SiteStanding]:
    """Where each site stands in the order, the primary first."""
    standings = [SiteStanding.of(part, primary, order.now) for part in await orders.parts_of(connection, order.id)]
    return sorted(standings, key=lambda each: each.role != Role.PRIMARY)


def reverification_of(order: AnyRow, standings: list[SiteStanding]) -> Reverification:
    counts = {"count", "remaining_count", "damaged_count"}
    return Reverification(
        id=order.id,
        by=order.by,
        created_at=order.created_at,
        finished=all(each.is_over for each in standings),
        sites=[SiteReading(**each.shown, **each.report.model_dump(include=counts)) for each in standings],
    )
