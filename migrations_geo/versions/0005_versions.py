"""How far a request has got among the versions."""

from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.execute("ALTER TABLE blob_requests ADD after_version uuid, ADD after_time timestamptz")


def downgrade() -> None:
    op.execute("UPDATE blob_requests SET after_type = '', after_key = '' WHERE after_version IS NOT NULL")
    op.execute("ALTER TABLE blob_requests DROP after_version, DROP after_time")
