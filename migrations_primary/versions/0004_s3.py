"""What S3 says about blobs, types and tokens, and its unfinished uploads."""

from alembic import op

revision = "0004"
down_revision = "0003"

NO_ATTRIBUTES = "jsonb NOT NULL DEFAULT '{}'"
COLUMNS = {
    "blobs": {"attributes": NO_ATTRIBUTES},
    "blob_types": {
        "wait_for_copies": "integer NOT NULL DEFAULT 0",
        "attributes": NO_ATTRIBUTES,
        "removed": "boolean NOT NULL DEFAULT false",
    },
    "tokens": {"s3": "boolean NOT NULL DEFAULT false"},
    "sites": {"receipt": "jsonb"},
}


def upgrade() -> None:
    for table, columns in COLUMNS.items():
        op.execute(f"ALTER TABLE {table} {', '.join(f'ADD {name} {kind}' for name, kind in columns.items())}")
    op.execute("""
        CREATE TABLE uploads (
            id uuid PRIMARY KEY,
            type text COLLATE "C" NOT NULL,
            key text COLLATE "C" NOT NULL,
            content_type text NOT NULL,
            metadata jsonb NOT NULL,
            attributes jsonb NOT NULL,
            created_at timestamptz NOT NULL DEFAULT now(),
            created_by text NOT NULL,
            active_at timestamptz NOT NULL DEFAULT now()
        )
    """)
    op.execute("CREATE INDEX uploads_key ON uploads (type, key, id)")
    op.execute("""
        CREATE TABLE upload_parts (
            upload_id uuid,
            number integer,
            size bigint NOT NULL,
            digests jsonb NOT NULL,
            file_name text COLLATE "C",
            source_id uuid,
            source_start bigint,
            created_at timestamptz NOT NULL DEFAULT now(),
            PRIMARY KEY (upload_id, number)
        )
    """)
    op.execute("CREATE INDEX upload_parts_file ON upload_parts (file_name)")


def downgrade() -> None:
    op.execute("SET LOCAL statement_timeout = 0")
    op.execute("DROP TABLE uploads, upload_parts")
    for table, columns in COLUMNS.items():
        op.execute(f"ALTER TABLE {table} {', '.join(f'DROP {name}' for name in columns)}")
    # A secondary may have tombstones of a type that was removed before it heard of it.
    op.execute("INSERT INTO blob_types (name) SELECT DISTINCT type FROM blobs ON CONFLICT DO NOTHING")
