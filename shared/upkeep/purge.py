"""Emptying the trash: the only code that removes a blob's bytes."""

from datetime import timedelta

import structlog
from sqlalchemy import ColumnElement, and_, case, delete, func, insert, literal_column, select, update

from shared.db.columns import among, unindexed, with_ids
from shared.db.trash import in_trash
from shared.site import Site
from shared.upkeep.marker import HOLD_AFTER_RESTORE, checkpoint
from shared.wire.replication import BATCH_COUNT
from shared.work.moves import lock_rows

log = structlog.get_logger()


async def purge(site: Site) -> bool:
    """The purge commits before the unlink, and a later copy gets a new name, so a slow unlink can hit nothing else."""
    schema = site.schema
    blobs, purges = schema.blobs, schema.purges
    files, due = schema.select_columns("id", "file_name"), _due(site)
    if ids := [row.id for row in await site.db.fetch(files.where(due).order_by(blobs.c.trashed_at).limit(BATCH_COUNT))]:
        await checkpoint(site)  # so that a database restored from before this purge is found out
        async with site.db.transaction() as connection:
            await lock_rows(connection, schema.states, ids)
            if still_due := (await connection.execute(files.where(with_ids(blobs, ids, due)))).all():
                await connection.execute(insert(purges), [{"file_name": row.file_name} for row in still_due])
                # A pruned copy's blob lives on, and keeps its description.
                metadata = case((blobs.c.deleted_at.is_(None), blobs.c.metadata), else_=func.jsonb_build_object())
                slim = {"purged_at": func.now(), "metadata": metadata}
                ids = [row.id for row in still_due]
                await connection.execute(update(blobs).where(among(blobs.c.id, ids)).values(slim))
                await site.forget_copies(connection, ids)

    if names := [row.file_name for row in await site.db.fetch(select(purges).limit(BATCH_COUNT))]:
        # One that cannot be removed must not hold up the rest. From here on it is a file that no row knows.
        for name, error in (await site.store.remove(names)).items():
            log.warning("a purged file cannot be removed", name=name, reason=str(error))
            site.unknown_files.look_again()
        await site.db.execute(delete(purges).where(among(purges.c.file_name, names)))
    return bool(names)


def _due(site: Site) -> ColumnElement[bool]:
    schema, retention = site.schema, timedelta(seconds=site.settings.trash_retention)
    row = schema.blobs.c

    # A restored database may hold tombstones of blobs that were brought back after its backup.
    restored_at = schema.identity.c.restored_at
    on_hold = restored_at >= func.now() - max(retention, HOLD_AFTER_RESTORE)
    trusted_after = select(case((on_hold, restored_at), else_=literal_column("'-infinity'"))).scalar_subquery()

    # Scalar subqueries, since for EXISTS the planner may choose to read every live blob.
    successor, its_state = schema.blobs.alias().c, schema.states.alias().c
    is_unverified = select(its_state.verified_at.is_(None)).where(its_state.id == successor.id).scalar_subquery()
    live = (successor.type == row.type, successor.key == row.key, successor.deleted_at.is_(None))
    awaits_its_successor = unindexed(row.replaced, select(is_unverified).where(*live).scalar_subquery())
    return and_(
        in_trash(schema),
        row.trashed_at > trusted_after,
        row.trashed_at < schema.informed_until - retention,
        ~awaits_its_successor,
    )
