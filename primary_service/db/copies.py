"""How far one blob has been replicated, by the secondaries' receipts."""

from datetime import timedelta
from enum import StrEnum

from sqlalchemy import ColumnElement, Text, Uuid, any_, bindparam, exists, func, select

from shared.db.catalog import StoredBlob
from shared.db.engine import AnyRow, Database
from shared.db.tables import sites, types, waits
from shared.wire.admin import Controls

CONFIRMATION_LASTS = timedelta(seconds=3)
"""For how long a confirmation to a waiting writer counts here. By then a receipt says the same."""


class Replication(StrEnum):
    """From the best to the worst."""

    COMPLETED = "COMPLETED"
    PENDING = "PENDING"
    FAILED = "FAILED"


def _lists(field: str, parameter: str) -> ColumnElement[bool]:
    return sites.c.receipt[field].bool_op("?")(bindparam(parameter, type_=Text)).label(field)


_has_confirmed = exists().where(
    waits.c.blob_id == bindparam("blob", type_=Uuid),
    sites.c.name == any_(waits.c.confirmed_by),
    waits.c.expires_at > func.now() - CONFIRMATION_LASTS,
)
_REPORTS = select(
    sites.c.controls,
    sites.c.receipt["controls"].label("controls_then"),
    sites.c.receipt["through"].label("through"),
    _lists("pending", "id"),
    _lists("failed", "id"),
    _lists("disabled_types", "type"),
    _has_confirmed.label("has_confirmed"),
).where(select(types.c.replication_enabled).where(types.c.name == bindparam("type", type_=Text)).scalar_subquery())


async def replication_of(db: Database, blob: StoredBlob) -> Replication | None:
    """The worst state among the secondaries that want the blob. None if none does."""
    reports = await db.fetch(_REPORTS, blob=blob.id, id=str(blob.id), type=blob.type)
    states = [_state_in(each, blob) for each in reports if Controls(**each.controls).lets_through(blob.type, blob.key)]
    return max(states, key=list(Replication).index, default=None)


def _state_in(report: AnyRow, blob: StoredBlob) -> Replication:
    if report.failed:
        return Replication.FAILED
    is_covered = (
        blob.position and blob.position <= (report.through or 0) and not (report.pending or report.disabled_types)
    )
    is_verified = report.has_confirmed or (
        is_covered and Controls(**report.controls_then).lets_through(blob.type, blob.key)
    )
    return Replication.COMPLETED if is_verified else Replication.PENDING
