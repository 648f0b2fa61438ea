"""Nothing changes in the catalog. The two histories share their numbers."""

revision = "0006"
down_revision = "0005"


def upgrade() -> None: ...


def downgrade() -> None: ...
