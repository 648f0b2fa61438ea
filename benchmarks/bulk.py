"""A pair that holds many empty blobs, and each operation that goes through all of them."""

import asyncio
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import asyncpg

from geoblob import Client, SecondaryStatus
from shared.store.layout import path_of

TYPE = "lfs_object"
_LINKS_TO_A_FILE = 50_000  # ext4 allows 65,000
# About 2,000 ids share a folder, as those of one push do.
_BLOBS = f"""
    SELECT (lpad(to_hex(n / 2000), 7, '0') || lpad(to_hex(n), 25, '0'))::uuid AS id, '{TYPE}' AS type,
        'bulk/' || md5(n::text) AS key, 0 AS size, sha256('') AS checksum, 'text/plain' AS content_type,
        '{{}}'::jsonb AS metadata, now() AS created_at, 'admin' AS created_by, now() AS changed_at, $2 + n AS position
    FROM generate_series(1, $1) AS n
"""
BLOB_COLUMNS = "id, type, key, size, checksum, content_type, metadata, created_at, created_by, changed_at, position"
_FILL = f"""
    WITH new AS (INSERT INTO blobs ({BLOB_COLUMNS}) {_BLOBS} RETURNING *)
    INSERT INTO blob_states
        (id, type, size, checksum, feed_position, has_copy, state, verification_state, verified_at, unverified_since)
    SELECT id, type, size, checksum, position, true, 2, 2, now(), NULL FROM new
"""
_NEW_CURSOR = """
    INSERT INTO feed_passes VALUES ($1)
    RETURNING replace(concat_ws('.', (SELECT cluster_id FROM site_identity), position, nonce), '-', '')
"""


@dataclass(frozen=True)
class BulkSite:
    client: Client
    database_url: str
    store: Path

    def sql(self, statement: str, *arguments: object) -> Any:
        """Returns the first value."""

        async def run() -> Any:
            connection = await asyncpg.connect(self.database_url)
            try:
                return await connection.fetchval(statement, *arguments)
            finally:
                await connection.close()

        return asyncio.run(run())


@dataclass(frozen=True)
class BulkPair:
    primary: BulkSite
    secondary: BulkSite
    count: int

    def fill(self) -> None:
        """Add the blobs to both sites. The secondary must have caught up, and no service may be at work."""
        head = self.primary.sql("SELECT coalesce(max(position), 0) FROM feed_passes")
        for site in (self.primary, self.secondary):
            _make_files(site.store, self.count)
            for table in ("blobs", "blob_states"):  # vacuuming goes on, but statistics come only from `analyze`
                site.sql(f"ALTER TABLE {table} SET (autovacuum_analyze_threshold = 2000000000)")
            site.sql(_FILL, self.count, head)
        cursor = self.primary.sql(_NEW_CURSOR, end := head + self.count)
        self.secondary.sql("UPDATE site_identity SET cursor = $1, position = $2, primary_position = $2", cursor, end)

    def analyze(self) -> None:
        """Update the planner's statistics. The next operation then makes them as wrong as they can be."""
        for site in (self.primary, self.secondary):
            site.sql("ANALYZE")

    def operations(self) -> dict[str, Callable[[], None]]:
        """In this order. Each returns once both sites have done all that follows from it, and checks the result."""
        primary, secondary, all = self.primary.client, self.secondary.client, self.count
        name = secondary.status().name

        def step(action: Callable[[], object], verified: int, excluded: int = 0) -> Callable[[], None]:
            def run() -> None:
                action()
                for client in (primary, secondary):
                    client.wait_until_verified()
                status = secondary.status()
                assert isinstance(status, SecondaryStatus)
                counts = status.types[TYPE]
                assert (counts.verified_count, counts.excluded_count, status.problems) == (verified, excluded, [])

            return run

        def reverify(client: Client) -> None:
            client.reverify(TYPE)
            client.wait_until_rechecked()

        return {
            "narrowing a filter": step(lambda: primary.control_site(name, exclude=[TYPE]), 0, all),
            "a prune": step(lambda: primary.prune_site(name), 0, all),
            "widening a filter": step(lambda: primary.control_site(name, exclude=[]), all),
            "switching a type off": step(lambda: primary.put_type(TYPE, replication_enabled=False), 0, all),
            "switching a type on": step(lambda: primary.put_type(TYPE), all),
            "a reverify at the primary": step(lambda: reverify(primary), all),
            "a reverify at the secondary": step(lambda: reverify(secondary), all),
            "a resync": step(lambda: secondary.resync(TYPE), all),
            "a prefix delete": step(lambda: primary.delete_prefix(TYPE, "bulk"), 0),
            "a restore": step(lambda: primary.restore(TYPE, prefix="bulk"), all),
            "a relisting": step(self._have_it_relist, all),
            "expiry": step(self._expire, 0),
        }

    def _have_it_relist(self) -> None:
        """Other nonces are what a secondary sees of a restored primary.

        The lock keeps out a new pass, whose unchanged nonce the secondary could move on to.
        """
        self.primary.sql("DO $$ BEGIN LOCK feed_passes; UPDATE feed_passes SET nonce = gen_random_uuid(); END $$")
        while not self.secondary.sql("SELECT listing FROM site_identity"):
            self.secondary.client.status(refresh=True)

    def _expire(self) -> None:
        self.primary.client.put_type(TYPE, expire_after=1)
        while self.primary.client.status().types[TYPE].count:
            time.sleep(0.2)


def _make_files(store: Path, count: int) -> None:
    original = ""
    for n in range(1, count + 1):
        digits = f"{n // 2000:07x}{n:025x}"
        path = f"{store}/{path_of('-'.join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:])))}"
        if n == 1 or not n % 2000:
            os.makedirs(os.path.dirname(path))
        if n % _LINKS_TO_A_FILE == 1:
            Path(original := path).touch()
        else:
            os.link(original, path)
