"""Fits the catalog for both roles. Revision 0003 of `migrations_geo` then moves a secondary's rows into it."""

from alembic import op

revision = "0003"
down_revision = "0002"

INDEXES = {
    "blobs_undecided": "blobs (type, key, id) WHERE deleted_at IS NOT NULL AND trashed_at IS NULL",
    **{
        f"{table}_{column}": f"{table} ({column})"
        for table in ("tokens", "sites")
        for column in ("token_hash", "previous_hash")
    },
}
# No type and no blob's row is ever deleted, so these checks only cost each row a lookup.
FOREIGN_KEYS = [("blobs", "type", "blob_types"), ("blob_states", "id", "blobs")]
FEED = "INDEX blobs_feed ON blobs (position) WHERE position IS NOT NULL"


def upgrade() -> None:
    _begin()
    for table, column, _ in FOREIGN_KEYS:
        op.execute(f"ALTER TABLE {table} DROP CONSTRAINT {table}_{column}_fkey")
    op.execute("DROP INDEX blobs_feed")
    op.execute(f"CREATE {FEED}")
    for name, definition in INDEXES.items():
        op.execute(f"CREATE INDEX {name} ON {definition}")


def downgrade() -> None:
    _begin()
    op.execute(f"DROP INDEX blobs_feed, {', '.join(INDEXES)}")
    # Rows that share a position go to the end of the feed.
    op.execute("""
        UPDATE blobs SET position = NULL WHERE position IN (SELECT position FROM blobs GROUP BY 1 HAVING count(*) > 1)
    """)
    op.execute(f"CREATE UNIQUE {FEED}")
    for table, column, other in FOREIGN_KEYS:
        op.execute(f"ALTER TABLE {table} ADD FOREIGN KEY ({column}) REFERENCES {other}")


def _begin() -> None:
    op.execute("SET LOCAL statement_timeout = 0")
    for plan in ("seqscan", "sort", "hashjoin", "mergejoin"):
        op.execute(f"SET LOCAL enable_{plan} = on")
