"""Emptying the trash: the only code that removes a blob's bytes."""

from datetime import timedelta

import structlog
from sqlalchemy import ColumnElement, and_, case, delete, exists, func, insert, or_, select, update

from shared.db.columns import among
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
    due = schema.select_columns("id", "file_name").where(_due(site))
    if ids := [row.id for row in await site.db.fetch(due.order_by(blobs.c.trashed_at).limit(BATCH_COUNT))]:
        await checkpoint(site)  # so that a database restored from before this purge is found out
        async with site.db.transaction() as connection:
            await lock_rows(connection, schema.states, ids)
            if still_due := (await connection.execute(due.where(among(blobs.c.id, ids)))).all():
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
    restored_at = select(schema.identity.c.restored_at).scalar_subquery()
    hold_is_over = restored_at < func.now() - max(retention, HOLD_AFTER_RESTORE)
    trusted = or_(restored_at.is_(None), restored_at < row.trashed_at, hold_is_over)

    successor, its_state = schema.blobs.alias(), schema.states.alias()
    unverified_successor = exists().where(
        successor.c.type == row.type,
        successor.c.key == row.key,
        successor.c.deleted_at.is_(None),
        its_state.c.id == successor.c.id,
        its_state.c.verified_at.is_(None),
    )
    return and_(
        in_trash(schema),
        row.trashed_at < schema.informed_until - retention,
        trusted,
        ~and_(row.replaced, unverified_successor),
    )
