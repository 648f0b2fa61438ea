"""Blobs made in SQL, with no files. Both sites get the same ones."""

import asyncpg

from benchmarks.bulk import BLOB_COLUMNS
from benchmarks.sites import Site

_BLOBS = """
    SELECT lpad(to_hex(n), 32, '0')::uuid AS id, 'upload' AS type, md5(n::text) AS key,
        CASE WHEN $3 THEN 0 ELSE 4096 END AS size, sha256(CASE WHEN $3 THEN '' ELSE n::text END::bytea) AS checksum,
        'text/plain' AS content_type, '{}'::jsonb AS metadata, now() AS created_at, 'admin' AS created_by,
        now() AS changed_at, n * $4::boolean::int AS position
    FROM generate_series(1, $1) AS n
"""
_FILL = f"""
    WITH new AS (INSERT INTO blobs ({BLOB_COLUMNS}) {_BLOBS} RETURNING *)
    INSERT INTO blob_states
        (id, type, size, checksum, feed_position, has_copy, state, verification_state, verified_at, unverified_since)
    SELECT id, type, size, checksum, position, done, 2 * done::int, 2 * done::int,
        CASE WHEN done THEN now() END, CASE WHEN NOT done THEN now() END
    FROM new, LATERAL (SELECT position <= $2 AS done) AS progress
"""
_PASSES = "INSERT INTO feed_passes SELECT generate_series(10, $1, 10) ON CONFLICT DO NOTHING"


async def fill(
    site: Site, count: int, verified: int | None = None, *, empty: bool = False, are_in_the_feed: bool = True
) -> None:
    """Those that are not `verified` wait for their download. By default all are. `empty` ones have no bytes.

    Those that are not in the feed are as if a secondary had read them long ago.
    """
    connection = await asyncpg.connect(site.database_url)
    await connection.execute(_FILL, count, count if verified is None else verified, empty, are_in_the_feed)
    if are_in_the_feed and await connection.fetchval("SELECT role FROM site_identity") == "primary":
        await connection.execute(_PASSES, count)
    await connection.execute("VACUUM ANALYZE")  # else it runs by itself, in the middle of the measurement
    await connection.execute("CHECKPOINT")
    await connection.close()
