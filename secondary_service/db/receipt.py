"""Saying in a few bytes which blobs this site has verified."""

from sqlalchemy import func, select

from secondary_service.db.selection import IS_CHOOSING
from shared.db.blob_rows import EXPECTED, FAILURE
from shared.db.engine import Database
from shared.db.tables import identity, states, types
from shared.wire.replication import MOST_EXCEPTIONS, Receipt

_row = states.c
_disabled = func.array(select(types.c.name).where(~types.c.replication_enabled).scalar_subquery())
_SITE = select(identity, IS_CHOOSING.label("is_choosing"), _disabled.label("disabled_types"))
_unverified = select(_row.id, _row.feed_position).where(EXPECTED, _row.verified_at.is_(None))
_PENDING = _unverified.order_by(_row.feed_position).limit(MOST_EXCEPTIONS + 1)
_FAILED = select(_row.id).where(EXPECTED, FAILURE.is_not(None)).order_by(_row.unverified_since).limit(MOST_EXCEPTIONS)


async def read_receipt(db: Database) -> Receipt:
    """It reaches as far as the site has read, or to the first unverified blob that there is no room to name."""
    async with db.snapshot() as connection:
        site = (await connection.execute(_SITE)).one()
        pending = (await connection.execute(_PENDING)).all()
        failed = (await connection.scalars(_FAILED)).all() if pending else []
    through = min([site.position, *(unnamed.feed_position - 1 for unnamed in pending[MOST_EXCEPTIONS:])])
    return Receipt(
        through=0 if site.relisting or site.is_choosing else through,
        pending=[blob.id for blob in pending[:MOST_EXCEPTIONS]],
        failed=failed,
        controls=site.controls,
        disabled_types=site.disabled_types,
    )
