"""How far a blob has been replicated, by the secondaries' receipts."""

from collections.abc import Collection
from datetime import timedelta
from enum import StrEnum
from typing import NamedTuple
from uuid import UUID

from sqlalchemy import any_, func, select

from shared.db.columns import among, among_given
from shared.db.engine import Database
from shared.db.tables import blobs, sites, types, waits
from shared.wire.admin import Controls
from shared.wire.replication import Receipt

CONFIRMATION_LASTS = timedelta(seconds=3)
"""For how long a confirmation to a waiting writer counts here. By then a receipt says the same."""


class Replication(StrEnum):
    """From the best to the worst."""

    COMPLETED = "COMPLETED"
    PENDING = "PENDING"
    FAILED = "FAILED"


class Subject(NamedTuple):
    id: UUID
    type: str
    key: str
    position: int | None


_confirmed = select(waits.c.blob_id).where(
    among_given(waits.c.blob_id, "ids"),
    sites.c.name == any_(waits.c.confirmed_by),
    waits.c.expires_at > func.now() - CONFIRMATION_LASTS,
)
_disabled = select(types.c.name).where(among_given(types.c.name, "types"), ~types.c.replication_enabled)
_REPORTS = select(
    sites.c.controls, sites.c.receipt, *(func.array(each.scalar_subquery()) for each in (_confirmed, _disabled))
)


async def replication_of(db: Database, blobs: list[Subject]) -> dict[Subject, Replication]:
    """Each blob's worst state among the secondaries that want it. One that none wants is left out."""
    states: dict[Subject, Replication] = {}
    reports = await db.fetch(_REPORTS, ids=[blob.id for blob in blobs], types=[blob.type for blob in blobs])
    for stored_controls, stored_receipt, confirmed, disabled in reports:
        controls, receipt = Controls(**stored_controls), Receipt(**stored_receipt) if stored_receipt else None
        for blob in blobs:
            if blob.type not in disabled and controls.lets_through(blob.type, blob.key):
                state = _state_by(receipt, blob, is_confirmed=blob.id in confirmed)
                states[blob] = max(state, states.get(blob, state), key=list(Replication).index)
    return states


async def fewest_wanting(db: Database, ids: Collection[UUID]) -> int:
    """The least number of secondaries that want any one of these blobs."""
    names = await db.fetch(select(blobs.c.type, blobs.c.key).where(among(blobs.c.id, [*ids])))
    disabled = {name for (name,) in await db.fetch(_disabled, types=[*{type for type, _ in names}])}
    controls = [Controls(**stored) for (stored,) in await db.fetch(select(sites.c.controls))]
    counts = (0 if type in disabled else sum(each.lets_through(type, key) for each in controls) for type, key in names)
    return min(counts, default=len(controls))


def _state_by(receipt: Receipt | None, blob: Subject, *, is_confirmed: bool) -> Replication:
    if receipt and blob.id in receipt.failed:
        return Replication.FAILED
    return Replication.COMPLETED if is_confirmed or (receipt and _covers(receipt, blob)) else Replication.PENDING


def _covers(receipt: Receipt, blob: Subject) -> bool:
    was_wanted = blob.type not in receipt.disabled_types and receipt.controls.lets_through(blob.type, blob.key)
    return was_wanted and 0 < (blob.position or 0) <= receipt.through and blob.id not in receipt.pending
