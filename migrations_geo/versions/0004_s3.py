"""What a site tracks to answer S3 truthfully: its unverified copies by position, and positions in the feed."""

from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.execute("SET LOCAL statement_timeout = 0")
    op.execute("""
        ALTER TABLE site_identity
        ADD attributes_since bigint,
        ADD read_without_attributes bigint NOT NULL DEFAULT 0,
        ADD torn_position bigint,
        ADD written_position bigint NOT NULL DEFAULT 0
    """)
    op.execute("UPDATE site_identity SET read_without_attributes = greatest(position, lookahead_position)")
    op.execute("""
        CREATE INDEX blob_states_outstanding ON blob_states (feed_position)
        WHERE deleted_at IS NULL AND wanted AND verified_at IS NULL
    """)


def downgrade() -> None:
    op.execute("INSERT INTO blob_purges SELECT file_name FROM upload_parts WHERE file_name IS NOT NULL")
    op.execute("DELETE FROM upload_parts")
    op.execute("DROP INDEX blob_states_outstanding")
    op.execute("""
        ALTER TABLE site_identity
        DROP attributes_since, DROP read_without_attributes, DROP torn_position, DROP written_position
    """)
