"""Suspect copies, the progress of requests, and counts that logical replication can carry."""

from alembic import op

revision = "0003"
down_revision = "0002"

# None of these rewrites its table.
COLUMNS = [
    ("blob_states", "suspect", "boolean NOT NULL DEFAULT false"),
    ("primary_identity", "rewound_at", "timestamptz"),
    ("blob_requests", "count", "bigint NOT NULL DEFAULT 0"),
    ("blob_requests", "finished_at", "timestamptz"),
]


def upgrade() -> None:
    for table, name, definition in COLUMNS:
        op.execute(f"ALTER TABLE {table} ADD COLUMN IF NOT EXISTS {name} {definition}")
    op.execute("ALTER TABLE blob_counts REPLICA IDENTITY FULL")


def downgrade() -> None:
    op.execute("ALTER TABLE blob_counts REPLICA IDENTITY DEFAULT")
    op.execute("DELETE FROM blob_requests WHERE finished_at IS NOT NULL")
    for table, name, _ in COLUMNS:
        op.execute(f"ALTER TABLE {table} DROP COLUMN {name}")
