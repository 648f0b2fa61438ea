"""When the database was last backed up."""

from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.execute("ALTER TABLE site_identity ADD backed_up_at timestamptz")


def downgrade() -> None:
    op.execute("ALTER TABLE site_identity DROP backed_up_at")
