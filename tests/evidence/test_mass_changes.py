"""Runs of deletes over days, with made-up times."""

from datetime import UTC, datetime, timedelta

import pytest

from primary_service.evidence.mass_change import Bursts
from shared.db import migrate
from shared.wire.events import Event
from tests.support.rows import add_blobs

START = datetime.now(UTC) + timedelta(days=1)
OLD = START - timedelta(days=2)


@pytest.fixture
async def bursts(db, database_url):
    """Of a type in which 100 blobs stay."""
    await migrate.migrate(db)
    add_blobs(database_url, 100)
    return Bursts(db, [])


async def after(bursts, minutes, count, kind="blob.deleted", created_at=OLD, **more):
    """The minutes at which each standing warning's run began."""
    at = START + timedelta(minutes=minutes)
    for _ in range(count):
        await bursts.take(
            Event(id="", event=kind, at=at, by="ci", site="a", type="upload", created_at=created_at, **more)
        )
    await bursts.judge(at)
    return [(burst.since - START).total_seconds() / 60 for burst in bursts.bursts if burst.is_mass_change]


async def test_routine_deletes_neither_prolong_a_warning_nor_hide_the_next(bursts):
    assert await after(bursts, 0, 24) == []
    assert await after(bursts, 1, 6) == [0]
    for minutes in range(5, 1700, 5):
        standing = await after(bursts, minutes, 50 if minutes == 600 else 1)
        assert minutes != 700 or standing[0] == 0 < standing[1] <= 600
    assert 0 not in standing


async def test_a_rollback_counts_though_each_key_gets_an_older_blob(bursts):
    await after(bursts, 0, 40)
    assert await after(bursts, 0, 40, "blob.restored", deleted_at=OLD, live_since=START) == [0]


async def test_a_late_undo_ends_the_warning_and_raises_no_other(bursts):
    assert await after(bursts, 0, 40, "blob.replaced") == [0]
    await after(bursts, 120, 40, "blob.replaced", created_at=START)
    assert await after(bursts, 120, 40, "blob.restored", deleted_at=START) == []
