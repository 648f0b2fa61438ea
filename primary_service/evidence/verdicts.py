"""What the sites' reports amount to."""

from shared.db import events, orders
from shared.db.engine import AnyRow, Connection
from shared.evidence.standing import SiteStanding, reverification_of
from shared.wire.audits import Audit, PartState, Reverification, SiteAudit
from shared.wire.events import Kind
from shared.wire.orders import AuditTask


async def advance_audit(connection: Connection, order: AnyRow, standings: list[SiteStanding]) -> Audit:
    """Fix what is left out once every site has said what it lacks, and close the audit once each is done or silent."""
    task = AuditTask.model_validate_json(order.task)
    if task.left_out is None and all(each.is_over or each.report.overtaken is not None for each in standings):
        task.left_out = {id: name for each in standings for id, name in (each.report.overtaken or {}).items()}
        await orders.change(connection, order.id, task=task.model_dump_json())
    sites = [_site_audit(each, expected_of(standings, each.name) or {}, task) for each in standings]
    is_finished = all(each.is_over for each in standings)
    audit = Audit(
        id=order.id,
        by=order.by,
        agree=is_finished and all(site.agrees for site in sites),
        finished_at=order.now if is_finished else None,
        uncopied_count=standings[0].report.uncopied_count,
        left_out=sorted((task.left_out or {}).values()),
        sites=sites,
        **task.model_dump(include={"type", "prefix", "reverify", "as_of", "position"}),
    )
    if is_finished:
        await orders.close(connection, order.id, audit)
        summary = {
            "id": audit.id,
            "agree": audit.agree,
            "failed_sites": [site.name for site in sites if not site.agrees],
        }
        await events.record(connection, Kind.AUDIT_FINISHED, audit.by, audit.type, **summary)
    return audit


def expected_of(standings: list[SiteStanding], name: str) -> dict[str, str] | None:
    """By type, the digests that a site must have. None while the primary is working them out; empty if it cannot."""
    primary = standings[0]
    return primary.report.recorded.get(name, {} if primary.is_over else None)


def _site_audit(standing: SiteStanding, expected: dict[str, str], task: AuditTask) -> SiteAudit:
    report = standing.report
    types = {
        type: tally.model_copy(update={"expected_digest": expected.get(type)})
        for type, tally in (report.tallies or {}).items()
    }
    is_as_expected = all(type in types and types[type].digest == expected.get(type) for type in task.types)
    is_whole = standing.state == PartState.DONE and not (report.trouble or report.difference_count or report.problems)
    return SiteAudit(
        **standing.shown,
        agrees=is_whole and is_as_expected,
        checked_count=report.count,
        types=types,
        problems=report.problems,
        difference_count=report.difference_count,
        differences=sorted(report.differences, key=lambda each: (each.type, each.key)),
    )


async def advance_reverify(connection: Connection, order: AnyRow, standings: list[SiteStanding]) -> Reverification:
    """Close the reverify once every site is done. It stays open for a silent one, which does its part when back."""
    state = reverification_of(order, standings)
    if all(each.state == PartState.DONE for each in standings):
        await orders.close(connection, order.id, state)
    return state
