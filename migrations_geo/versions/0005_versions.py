"""How far a request has got among the versions, and finding a copy by its checksum."""

from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.execute("ALTER TABLE blob_requests ADD after_version uuid, ADD after_time timestamptz")
    op.execute("SET LOCAL statement_timeout = 0")
    op.execute("CREATE INDEX blob_states_twins ON blob_states (checksum, type) WHERE has_copy AND size > 0")


def downgrade() -> None:
    op.execute("DROP INDEX blob_states_twins")
    op.execute("UPDATE blob_requests SET after_type = '', after_key = '' WHERE after_version IS NOT NULL")
    op.execute("ALTER TABLE blob_requests DROP after_version, DROP after_time")
