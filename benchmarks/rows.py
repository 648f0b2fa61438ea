"""Blobs made in SQL, with no files. Both sites get the same ones."""

import asyncpg

from benchmarks.sites import Site

_BLOBS = """
    SELECT lpad(to_hex(n), 32, '0')::uuid AS id, 'upload' AS type, md5(n::text) AS key, 4096 AS size,
        sha256(n::text::bytea) AS checksum,
        'text/plain' AS content_type, '{}'::jsonb AS metadata, now() AS created_at, 'admin' AS created_by,
        now() AS changed_at, n AS position
    FROM generate_series(1, $1) AS n
"""
_COLUMNS = "id, type, key, size, checksum, content_type, metadata, created_at, created_by, changed_at, position"
_FILL_PRIMARY = f"""
    WITH new AS (INSERT INTO blobs ({_COLUMNS}) {_BLOBS} RETURNING *),
    marks AS (INSERT INTO feed_marks SELECT generate_series(10, $1, 10) ON CONFLICT DO NOTHING)
    INSERT INTO blob_states (id, type, size, checksum, verification_state, verified_at, unverified_since)
    SELECT id, type, size, checksum, 2, now(), NULL FROM new
"""
_FILL_SECONDARY = f"""
    INSERT INTO blob_registry
        ({_COLUMNS}, wanted, has_copy, state, verification_state, verified_at, unverified_since)
    SELECT {_COLUMNS}, true, done, 2 * done::int, 2 * done::int,
        CASE WHEN done THEN now() END, CASE WHEN NOT done THEN now() END
    FROM ({_BLOBS}) AS blobs, LATERAL (SELECT position <= $2 AS done) AS progress
"""


async def fill_primary(site: Site, count: int) -> None:
    await _fill(site, _FILL_PRIMARY, count)


async def fill_secondary(site: Site, count: int, verified: int) -> None:
    """The rest wait for their download."""
    await _fill(site, _FILL_SECONDARY, count, verified)


async def _fill(site: Site, statement: str, *numbers: int) -> None:
    connection = await asyncpg.connect(site.database_url)
    await connection.execute(statement, *numbers)
    await connection.execute("VACUUM ANALYZE")  # else it runs by itself, in the middle of the measurement
    await connection.execute("CHECKPOINT")
    await connection.close()
