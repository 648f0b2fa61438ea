"""Which blobs the schedule has read again."""

from types import SimpleNamespace

import pytest

from primary_service.db.identity import establish
from shared.db.migrate import migrate
from shared.settings import Settings
from shared.tasks import Wakeup
from shared.upkeep.schedule import recheck_due
from shared.wire.replication import BATCH_BYTES
from tests.support.postgres import sql
from tests.support.rows import add_blobs


@pytest.fixture
async def site(db):
    await migrate(db)
    await establish(db)
    settings = Settings(reverify_every="10d", reverify_rate="1PiB")
    return SimpleNamespace(db=db, settings=settings, to_verify=Wakeup())


def add_verified(url, count, days_ago, **more):
    return add_blobs(url, count, verification_state=2, verified_at=f"now() - interval '{days_ago} days'", **more)


def rechecked(url):
    return {
        id for (id,) in sql(url, "SELECT id FROM blob_states WHERE verification_state = 0 AND verified_at IS NOT NULL")
    }


async def test_blobs_that_were_verified_together_are_spread_over_the_period(site, database_url):
    oldest = add_verified(database_url, 100, 3, type="lfs_object")
    add_verified(database_url, 800, 2)
    await recheck_due(site)
    assert rechecked(database_url) == set()

    sql(database_url, "UPDATE site_identity SET rechecked_at = now() - interval '1 day'")
    await recheck_due(site)
    assert rechecked(database_url) == set(oldest)


async def test_overdue_blobs_go_at_once_a_batch_at_a_time_and_fresh_ones_rest(site, database_url):
    overdue = add_verified(database_url, 3, 11, size=BATCH_BYTES)
    add_verified(database_url, 5, 0.5)
    assert await recheck_due(site)
    assert len(rechecked(database_url)) == 1

    for _ in range(3):
        sql(database_url, "UPDATE site_identity SET rechecked_at = now() - interval '99 days'")
        await recheck_due(site)
    assert rechecked(database_url) == set(overdue)
