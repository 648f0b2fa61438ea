"""Suspect copies, the progress of requests and downloads, and counts that logical replication can carry."""

from alembic import op

revision = "0003"
down_revision = "0002"

# None of these rewrites its table.
COLUMNS = [
    ("blob_registry", "suspect", "boolean NOT NULL DEFAULT false"),
    ("blob_registry", "arrived_bytes", "bigint"),
    ("registry_identity", "rewound_at", "timestamptz"),
    ("registry_requests", "count", "bigint NOT NULL DEFAULT 0"),
    ("registry_requests", "finished_at", "timestamptz"),
]

# The code of revision 0002 applies filters and prunes in one step, when the primary's differ from those recorded.
# These records make it do the unfinished ones again.
TO_DO_AGAIN = {"select": """controls = controls || '{"exclude": ["unfinished"]}'""", "prune": "pruned_at = NULL"}


def upgrade() -> None:
    for table, name, definition in COLUMNS:
        op.execute(f"ALTER TABLE {table} ADD COLUMN IF NOT EXISTS {name} {definition}")
    op.execute("ALTER TABLE registry_counts REPLICA IDENTITY FULL")


def downgrade() -> None:
    op.execute("ALTER TABLE registry_counts REPLICA IDENTITY DEFAULT")
    op.execute("DELETE FROM registry_requests WHERE finished_at IS NOT NULL")
    for action, change in TO_DO_AGAIN.items():
        unfinished = f"FROM registry_requests WHERE action = '{action}'"
        op.execute(f"UPDATE registry_identity SET {change} WHERE EXISTS (SELECT {unfinished})")
        op.execute(f"DELETE {unfinished}")
    for table, name, _ in COLUMNS:
        op.execute(f"ALTER TABLE {table} DROP COLUMN {name}")
