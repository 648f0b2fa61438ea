"""One set of tables for both roles, in one transaction.

A primary's tables stay, and gain a secondary's columns. A secondary's rows move into them, and its tables go.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module

from alembic import op
from sqlalchemy import text

revision = "0003"
down_revision = "0002"

# The released revisions, which a downgrade builds again.
PRIMARY, PRIMARY_WORK, GEO, GEO_WORK = (
    import_module(f"migrations_{history}.versions.{name}")
    for history in ("primary", "geo")
    for name in ("0001_tables", "0002_work_indexes")
)


def _columns(definition: str) -> dict[str, str]:
    return dict(line.strip(" ,").split(" ", 1) for line in definition.strip().splitlines())


BLOB, STATE, OF_PRIMARY = (_columns(PRIMARY.TABLES[name]) for name in ("blobs", "blob_states", "primary_identity"))
REGISTRY, OF_SECONDARY = (_columns(GEO.TABLES[name]) for name in ("blob_registry", "registry_identity"))
SYNC = {name: definition for name, definition in REGISTRY.items() if name not in BLOB | STATE}
NEW_STATE = SYNC | {
    "wanted": "boolean NOT NULL DEFAULT true",
    "feed_position": "bigint NOT NULL DEFAULT 0",
    "arrived_bytes": "bigint",
    "suspect": "boolean NOT NULL DEFAULT false",
}
NEW_REQUEST = {"count": "bigint NOT NULL DEFAULT 0", "finished_at": "timestamptz"}
IDENTITY = {**OF_PRIMARY, **OF_SECONDARY, "primary_url": "text", "role": "text NOT NULL", "rewound_at": "timestamptz"}
del IDENTITY["downloaded_bytes"]
# A secondary's other tables, and those that take their rows.
TWINS = {
    "registry_types": "blob_types",
    "registry_tokens": "tokens",
    "registry_sites": "sites",
    "registry_requests": "blob_requests",
    "registry_purges": "blob_purges",
}

# Columns, or with no table relations, that get plainer names.
RENAMED = [
    ("site_identity", "scout_cursor", "lookahead_cursor"),
    ("site_identity", "scout_position", "lookahead_position"),
    ("sites", "untold", "unnotified"),
    ("feed_marks", "mark", "nonce"),
    (None, "feed_marks", "feed_passes"),
    (None, "feed_marks_pkey", "feed_passes_pkey"),
]

EXPECTED = "deleted_at IS NULL AND wanted"
INDEXES = {
    **{name: definition.replace("(position)", "(feed_position)") for name, definition in GEO_WORK.INDEXES.items()},
    "large_reverification": "(verification_retry_at NULLS FIRST) "
    "WHERE state = 2 AND verification_state = 3 AND size > 4194304",
    "large_retry": f"(retry_at) WHERE state = 3 AND {EXPECTED} AND size > 4194304",
    "failing": f"(unverified_since) WHERE {EXPECTED} AND coalesce(last_sync_failure, verification_failure) IS NOT NULL",
}
OLD_INDEXES = PRIMARY_WORK.INDEXES | {"verification_state": "(verification_state)"}

# Revision 0002 applies filters and prunes in one step, when the primary's differ from those recorded. These records
# make it do the unfinished ones again.
TO_DO_AGAIN = {"select": """controls = controls || '{"exclude": ["unfinished"]}'""", "prune": "pruned_at = NULL"}


def upgrade() -> None:
    _begin(*PRIMARY.TABLES, *GEO.TABLES)
    # An abandoned failover leaves the other role's tables, and a process that started during a switch a row in them.
    role = _scalar("""
        SELECT 'primary', reassignments FROM primary_identity
        UNION SELECT 'secondary', reassignments FROM registry_identity ORDER BY 2 DESC, 1 DESC
    """)
    _drop_counting_and_indexes(OLD_INDEXES)
    op.execute(f"CREATE TABLE site_identity ({', '.join(map(' '.join, IDENTITY.items()))})")
    _add_columns("blob_requests", NEW_REQUEST)
    # A default fills a primary's rows without rewriting them.
    held = {"has_copy": "true", "state": "2", "last_synced_at": "now()"}
    filled = {name: f"{NEW_STATE[name].partition(' DEFAULT')[0]} DEFAULT {value}" for name, value in held.items()}
    _add_columns("blob_states", NEW_STATE | filled)
    op.execute("""
        ALTER TABLE blob_states
        ALTER has_copy SET DEFAULT false, ALTER state SET DEFAULT 0, ALTER last_synced_at DROP DEFAULT
    """)
    if role == "secondary":
        _take_registry()
    elif role == "primary":
        _take_primary()

    op.execute(f"DROP VIEW {', '.join(GEO.VIEWS)}")
    op.execute(f"DROP TABLE primary_identity, {', '.join(set(GEO.TABLES) - {'registry_traffic'})}")
    op.execute(f"DROP FUNCTION {', '.join(f'count_registry_{operation}' for operation in GEO.TRIGGERS)}")
    _count_and_index(GEO.TABLES["registry_counts"], GEO.GROUP, GEO.TRIGGERS, INDEXES)
    op.execute("ALTER TABLE blob_counts REPLICA IDENTITY FULL")  # else logical replication refuses to fold them
    _create_registry_views()
    for table, old, new in RENAMED:
        _rename(table, old, new)
    op.execute("ANALYZE blobs, blob_states")


def _take_primary() -> None:
    _copy("primary_identity", "site_identity", OF_PRIMARY.keys() & IDENTITY.keys(), role="'primary'")
    op.execute("DELETE FROM registry_traffic")
    _copy("primary_identity", "registry_traffic", {"downloaded_bytes"})
    # A purged blob had no state. If it comes back, it needs a file name that it has never had.
    stateless = "blobs WHERE NOT EXISTS (SELECT FROM blob_states WHERE blob_states.id = blobs.id)"
    _copy(stateless, "blob_states", BLOB.keys() & STATE.keys(), generation="revision + 1")


def _take_registry() -> None:
    op.execute(f"TRUNCATE {', '.join(set(PRIMARY.TABLES) - {'blob_counts'})}")
    _copy("registry_identity", "site_identity", set(OF_SECONDARY), role="'secondary'")
    for old, new in TWINS.items():
        _copy(old, new, set(_columns(GEO.TABLES[old])))
    with _indexed_afterwards("blobs"):
        _copy("blob_registry", "blobs", set(BLOB))
    _copy("blob_registry", "blob_states", {*STATE, *SYNC}, feed_position="coalesce(position, 0)")


def _create_registry_views() -> None:
    """OFFSET keeps PostgreSQL from making a view writable."""
    columns = ", ".join(f"blobs.{name}" if name in BLOB else name for name in REGISTRY)
    op.execute(f"CREATE VIEW blob_registry AS SELECT {columns} FROM blobs JOIN blob_states USING (id)")
    for view in GEO.VIEWS:
        type = view.removesuffix("_registry")
        op.execute(f"""
            CREATE VIEW {view} AS
            SELECT id AS {type}_id, key, created_at, state, retry_count, retry_at, last_synced_at, last_sync_failure,
                verification_state, verification_started_at, verified_at, verification_retry_at,
                verification_retry_count, verification_checksum, verification_failure,
                checksum_mismatch, verification_checksum_mismatched
            FROM blob_registry WHERE type = '{type}' AND deleted_at IS NULL OFFSET 0
        """)


def downgrade() -> None:
    _begin("site_identity", "blobs", "blob_states", "blob_requests")
    for table, old, new in reversed(RENAMED):
        _rename(table, new, old)
    role = _scalar("SELECT role FROM site_identity")
    _drop_counting_and_indexes(INDEXES)
    op.execute(f"DROP VIEW blob_registry, {', '.join(GEO.VIEWS)}")
    downloaded = _scalar("SELECT coalesce(sum(downloaded_bytes), 0) FROM registry_traffic")
    op.execute("DROP TABLE registry_traffic")
    GEO.upgrade()
    op.execute(f"UPDATE registry_traffic SET downloaded_bytes = {downloaded}")
    op.execute(f"CREATE TABLE primary_identity ({PRIMARY.TABLES['primary_identity']})")
    op.execute("DELETE FROM blob_requests WHERE finished_at IS NOT NULL")
    if role == "secondary":
        _give_registry()
    else:
        _copy("site_identity", "primary_identity", OF_PRIMARY.keys() & IDENTITY.keys(), downloaded_bytes=downloaded)
        op.execute("DELETE FROM blob_states WHERE NOT has_copy")

    op.execute("DROP TABLE site_identity")
    for table, columns in {"blob_states": NEW_STATE, "blob_requests": NEW_REQUEST}.items():
        op.execute(f"ALTER TABLE {table} {', '.join(f'DROP {name}' for name in columns)}")
    for name, definition in GEO_WORK.INDEXES.items():
        op.execute(f"CREATE INDEX blob_registry_{name} ON blob_registry {definition}")
    _count_and_index(PRIMARY.TABLES["blob_counts"], PRIMARY.GROUP, PRIMARY.TRIGGERS, OLD_INDEXES)
    op.execute("ANALYZE blobs, blob_states, blob_registry")


def _give_registry() -> None:
    for action, change in TO_DO_AGAIN.items():
        unfinished = f"FROM blob_requests WHERE action = '{action}'"
        op.execute(f"UPDATE site_identity SET {change} WHERE EXISTS (SELECT {unfinished})")
        op.execute(f"DELETE {unfinished}")
    _copy("site_identity", "registry_identity", set(OF_SECONDARY))
    for old, new in TWINS.items():
        _copy(new, old, set(_columns(GEO.TABLES[old])))
    both = "blobs JOIN blob_states USING (id, type, size, checksum)"
    with _indexed_afterwards("blob_registry"):
        _copy(both, "blob_registry", set(REGISTRY) - {"deleted_at"}, deleted_at="blobs.deleted_at")
    op.execute(f"TRUNCATE {', '.join(set(PRIMARY.TABLES) - {'blob_counts'})}")


def _begin(*tables: str) -> None:
    """The locks keep a process of the other version from writing to a table that has already been read."""
    op.execute("SET LOCAL statement_timeout = 0")
    for plan in ("seqscan", "sort", "hashjoin", "mergejoin"):
        op.execute(f"SET LOCAL enable_{plan} = on")
    op.execute(f"LOCK TABLE {', '.join(tables)}")


def _scalar(query: str) -> object:
    return op.get_bind().scalar(text(query))


def _rename(table: str | None, old: str, new: str) -> None:
    op.execute(f"ALTER TABLE {table} RENAME {old} TO {new}" if table else f"ALTER TABLE {old} RENAME TO {new}")


def _add_columns(table: str, columns: Mapping[str, str]) -> None:
    op.execute(f"ALTER TABLE {table} {', '.join(f'ADD {name} {kind}' for name, kind in columns.items())}")


def _copy(source: str, target: str, same: set[str], **more: object) -> None:
    values = {name: name for name in sorted(same)} | more
    op.execute(
        f"INSERT INTO {target} ({', '.join(values)}) SELECT {', '.join(map(str, values.values()))} FROM {source}"
    )


@contextmanager
def _indexed_afterwards(table: str) -> Iterator[None]:
    """Building an index is several times faster than filling it."""
    query = "SELECT indexrelid::regclass::text, pg_get_indexdef(indexrelid) FROM pg_index"
    indexes = op.get_bind().execute(text(f"{query} WHERE indrelid = '{table}'::regclass AND NOT indisprimary")).all()
    for name, _ in indexes:
        op.execute(f"DROP INDEX {name}")
    yield
    for _, create in indexes:
        op.get_bind().exec_driver_sql(create)


def _drop_counting_and_indexes(indexes: Mapping[str, str]) -> None:
    op.execute(f"DROP FUNCTION {', '.join(f'count_blobs_{operation}' for operation in GEO.TRIGGERS)} CASCADE")
    op.execute("DROP TABLE blob_counts")
    op.execute(f"DROP INDEX {', '.join(f'blob_states_{name}' for name in indexes)}")


def _count_and_index(
    columns: str, group: str, triggers: Mapping[str, tuple[str, str]], indexes: Mapping[str, str]
) -> None:
    """Count the rows of `blob_states`, have triggers keep the counts exact, and build the table's indexes."""

    def add(deltas: str) -> str:
        return f"""
            INSERT INTO blob_counts ({group}, count, bytes)
            SELECT {group}, sum(sign), sum(sign * size) FROM ({deltas}) AS deltas
            GROUP BY {group} HAVING sum(sign) <> 0 OR sum(sign * size) <> 0
        """

    op.execute(f"CREATE TABLE blob_counts ({columns})")
    op.execute(add(triggers["insert"][1].replace("new_rows", "blob_states")))
    for operation, (transition_tables, deltas) in triggers.items():
        function = f"count_blobs_{operation}()"
        op.execute(f"""
            CREATE FUNCTION {function} RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {add(deltas)}; RETURN NULL; END $$
        """)
        op.execute(f"""
            CREATE TRIGGER count_{operation} AFTER {operation} ON blob_states REFERENCING {transition_tables}
            FOR EACH STATEMENT EXECUTE FUNCTION {function}
        """)
    for name, definition in indexes.items():
        op.execute(f"CREATE INDEX blob_states_{name} ON blob_states {definition}")
