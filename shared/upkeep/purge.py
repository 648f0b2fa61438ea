"""Emptying the trash: the only code that removes a blob's bytes."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from uuid import UUID

import structlog
from sqlalchemy import ColumnElement, and_, case, delete, func, insert, literal_column, select, update

from shared.db.blob_rows import IN_TRASH, KEPT, LOCKED, VERSION, select_columns
from shared.db.columns import among, unindexed, with_ids
from shared.db.tables import blobs, identity, purges, states
from shared.site import Site
from shared.upkeep.marker import HOLD_AFTER_RESTORE, Checkpoints
from shared.wire.replication import BATCH_COUNT
from shared.wire.status import Role
from shared.work.moves import lock_rows
from shared.work.sync import sync

log = structlog.get_logger()


class Purger:
    """Commits a purge, and then unlinks. A later copy gets a new name, so a slow unlink can hit nothing else."""

    def __init__(self, site: Site, checkpoints: Checkpoints) -> None:
        self._site, self._checkpoints = site, checkpoints
        self._resume_at: datetime | None = None
        """Where the last batch ended, if it was full. The rows before that wait for their successors."""

    async def step(self) -> bool:
        """Purge one batch. True if there may be more."""
        site, row = self._site, blobs.c
        oldest = select_columns("id", "trashed_at").where(_due(site))
        oldest = oldest.order_by(row.trashed_at).limit(BATCH_COUNT)
        due = await site.db.fetch(oldest.where(row.trashed_at >= self._resume_at) if self._resume_at else oldest)
        self._resume_at = None
        if due and await self._checkpoints.may_purge(trashed_until=due[-1].trashed_at):
            await _commit_purges(site, [blob.id for blob in due], due[-1].trashed_at)
            self._resume_at = due[-1].trashed_at if len(due) == BATCH_COUNT else None
        return await _remove_purged_files(site)


async def _commit_purges(site: Site, ids: Sequence[UUID], trashed_until: datetime) -> None:
    """Purge those that are still due. One that has been restored and deleted again waits for the next batch."""
    is_due = and_(_due(site), blobs.c.trashed_at <= trashed_until)
    files = select_columns("id", "file_name").where(with_ids(blobs, ids, is_due))
    async with site.db.transaction() as connection:
        await lock_rows(connection, ids)
        if still_due := (await connection.execute(files)).all():
            await connection.execute(insert(purges), [{"file_name": row.file_name} for row in still_due])
            # A pruned copy's blob lives on, and keeps its description.
            slim = {
                name: case((KEPT, blobs.c[name]), else_=func.jsonb_build_object())
                for name in ("metadata", "attributes")
            }
            ids = [row.id for row in still_due]
            await connection.execute(update(blobs).where(among(blobs.c.id, ids)).values(purged_at=func.now(), **slim))
            await sync.fire_on(connection, "purge", ids)


async def _remove_purged_files(site: Site) -> bool:
    if names := [row.file_name for row in await site.db.fetch(select(purges).limit(BATCH_COUNT))]:
        # One that cannot be removed must not hold up the rest. From here on it is a file that no row knows.
        for name, error in (await site.store.remove(names)).items():
            log.warning("a purged file cannot be removed", name=name, reason=str(error))
            site.store_changed.wake()
        await site.db.execute(delete(purges).where(among(purges.c.file_name, names)))
    return bool(names)


def _due(site: Site) -> ColumnElement[bool]:
    retention = timedelta(seconds=site.settings.trash_retention)
    row = blobs.c

    # A restored database may hold tombstones of blobs that were brought back after its backup.
    restored_at = identity.c.restored_at
    on_hold = restored_at >= func.now() - max(retention, HOLD_AFTER_RESTORE)
    trusted_after = select(case((on_hold, restored_at), else_=literal_column("'-infinity'"))).scalar_subquery()

    # Scalar subqueries, since for EXISTS the planner may choose to read every live blob.
    successor, its_state = blobs.alias().c, states.alias().c
    is_unverified = select(its_state.verified_at.is_(None)).where(its_state.id == successor.id).scalar_subquery()
    live = (successor.type == row.type, successor.key == row.key, successor.deleted_at.is_(None))
    awaits_its_successor = unindexed(row.replaced, ~VERSION, select(is_unverified).where(*live).scalar_subquery())
    # A secondary knows of every restore only up to when it last reached the end of the feed.
    informed_until = select(case((identity.c.role == Role.PRIMARY, func.now()), else_=identity.c.caught_up_at))
    return and_(
        IN_TRASH,
        row.trashed_at > trusted_after,
        row.trashed_at < informed_until.scalar_subquery() - retention,
        ~awaits_its_successor,
        ~LOCKED,
    )
