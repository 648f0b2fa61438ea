"""Indexes that find failures among many other rows, built without blocking writes."""

from alembic import op

revision = "0004"
down_revision = "0003"

INDEXES = {
    "large_reverification": "(verification_retry_at NULLS FIRST) WHERE verification_state = 3 AND size > 4194304",
    "failing": "(unverified_since) WHERE deleted_at IS NULL AND verification_failure IS NOT NULL",
}


def upgrade() -> None:
    with op.get_context().autocommit_block():
        op.execute("SET statement_timeout = 0")
        for name, definition in INDEXES.items():
            # An interrupted build leaves an invalid index behind, which IF NOT EXISTS would keep.
            op.execute(f"DROP INDEX CONCURRENTLY IF EXISTS blob_states_{name}")
            op.execute(f"CREATE INDEX CONCURRENTLY blob_states_{name} ON blob_states {definition}")
        op.execute("RESET statement_timeout")


def downgrade() -> None:
    with op.get_context().autocommit_block():
        op.execute("SET statement_timeout = 0")
        for name in INDEXES:
            op.execute(f"DROP INDEX CONCURRENTLY IF EXISTS blob_states_{name}")
        op.execute("RESET statement_timeout")
