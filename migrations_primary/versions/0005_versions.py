"""Versions, delete markers, the times at which a blob was away from its key, locks, and public types."""

from alembic import op
from sqlalchemy import text

revision = "0005"
down_revision = "0004"

FLAG = "boolean NOT NULL DEFAULT false"
COLUMNS = {
    "blobs": {
        **dict.fromkeys(("is_version", "is_marker", "versioned", "legal_hold", "forgotten_hold"), FLAG),
        **dict.fromkeys(("retain_until", "promised_until", "forgotten_until"), "timestamptz"),
        "gaps": "timestamptz[]",
        "lock_mode": "text",
    },
    "blob_types": {"versioning": FLAG, "keep_versions": "bigint", "retention": "jsonb", "public": FLAG},
}
LOCK_END = """CASE
    WHEN legal_hold OR forgotten_hold THEN 'infinity' ELSE greatest(retain_until, promised_until, forgotten_until)
END"""
OVERRIDDEN = f"""CASE
    WHEN deleted_at IS NOT NULL AND NOT is_version AND (trashed_at IS NOT NULL OR NOT replaced) THEN {LOCK_END}
    WHEN forgotten_hold THEN 'infinity'
    WHEN lock_mode = 'compliance' AND retain_until >= promised_until THEN forgotten_until
    ELSE greatest(promised_until, forgotten_until)
END"""
UNDECIDED = "(type, key, id) WHERE deleted_at IS NOT NULL AND trashed_at IS NULL"
INDEXES = {
    "blobs_undecided": f"{UNDECIDED} AND NOT is_version",
    "blobs_versions": "(type, key, deleted_at, id) WHERE is_version OR is_marker",
    "blobs_null_versions": "(type, key) WHERE (is_version OR is_marker) AND NOT versioned",
    "blobs_overridden": f"(({OVERRIDDEN})) WHERE purged_at IS NULL AND ({OVERRIDDEN}) IS NOT NULL",
}


def upgrade() -> None:
    op.execute("SET LOCAL statement_timeout = 0")
    for table, columns in COLUMNS.items():
        op.execute(f"ALTER TABLE {table} {', '.join(f'ADD {name} {kind}' for name, kind in columns.items())}")
    op.execute("DROP INDEX blobs_undecided")
    for name, definition in INDEXES.items():
        op.execute(f"CREATE INDEX {name} ON blobs {definition}")


def downgrade() -> None:
    """Versions move to the trash. The earlier revisions know no locks, so none may be in force."""
    op.execute("SET LOCAL statement_timeout = 0")
    op.execute("LOCK TABLE blobs, blob_states")
    if op.get_bind().scalar(text(f"SELECT count(*) FROM blobs WHERE purged_at IS NULL AND {LOCK_END} > now()")):
        op.execute("DO $$ BEGIN RAISE 'some blobs are locked, and revision 0004 would not keep them'; END $$")
    op.execute("""
        WITH versions AS (UPDATE blobs SET trashed_at = now() WHERE is_version RETURNING id, deleted_at)
        UPDATE blob_states SET deleted_at = versions.deleted_at FROM versions WHERE blob_states.id = versions.id
    """)
    op.execute(f"DROP INDEX {', '.join(INDEXES)}")
    for table, columns in COLUMNS.items():
        op.execute(f"ALTER TABLE {table} {', '.join(f'DROP {name}' for name in columns)}")
    op.execute(f"CREATE INDEX blobs_undecided ON blobs {UNDECIDED}")
