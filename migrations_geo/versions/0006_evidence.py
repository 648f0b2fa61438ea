"""Audits and other orders to all sites, what the watch has noted, the history of lag, and the last backup's time."""

from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.execute("ALTER TABLE site_identity ADD backed_up_at timestamptz")
    op.execute("""
        CREATE TABLE orders (
            id uuid PRIMARY KEY,
            kind text NOT NULL,
            task text NOT NULL,
            by text NOT NULL,
            created_at timestamptz NOT NULL DEFAULT now(),
            closed_at timestamptz,
            result text
        )
    """)
    op.execute("CREATE INDEX orders_by_age ON orders (kind, created_at)")
    op.execute("CREATE INDEX orders_open ON orders (created_at) WHERE closed_at IS NULL")
    op.execute("""
        CREATE TABLE order_parts (
            order_id uuid REFERENCES orders ON DELETE CASCADE,
            site text COLLATE "C",
            report text,
            heard_at timestamptz,
            is_done boolean NOT NULL DEFAULT false,
            PRIMARY KEY (order_id, site)
        )
    """)
    op.execute("""
        CREATE TABLE watch_notes (
            singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
            notes jsonb NOT NULL
        )
    """)
    op.execute("""
        CREATE TABLE lag_samples (
            minute timestamptz,
            site text COLLATE "C",
            lag_seconds double precision NOT NULL,
            first_bytes bigint NOT NULL,
            last_bytes bigint NOT NULL,
            PRIMARY KEY (minute, site)
        )
    """)


def downgrade() -> None:
    op.execute("DROP TABLE order_parts, orders, watch_notes, lag_samples")
    op.execute("ALTER TABLE site_identity DROP backed_up_at")
