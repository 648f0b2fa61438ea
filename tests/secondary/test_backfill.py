"""A secondary that is far behind in the feed."""

import threading

import pytest

from shared.wire.replication import BATCH_COUNT
from tests.support.damage import back_up
from tests.support.rows import add_blobs
from tests.support.waiting import eventually


@pytest.fixture
def held_back(sites, proxy):
    """A pair whose follower has got one page of three, and the event that lets it go on."""
    primary, secondary = pair = sites.unstarted_pair(through=proxy)
    primary.start().client.put_type("lfs_object", replication_enabled=False)
    verified = {"verification_state": 2, "verified_at": "now()", "unverified_since": "NULL"}
    add_blobs(primary.settings["database_url"], 3 * BATCH_COUNT, "lfs_object", **verified)
    primary.client.status()
    go_on = threading.Event()

    def hold_the_follower(path):
        if "changes?cursor=" in path and "cursor=&" not in path and "latest" not in path:
            go_on.wait(60)

    proxy.before = hold_the_follower
    secondary.start()
    eventually(lambda: secondary.client.status().position)
    yield pair, go_on
    go_on.set()


@pytest.mark.long
def test_a_new_blob_does_not_wait_for_the_feed_before_it(held_back):
    pair, go_on = held_back
    primary, secondary = pair
    primary.client.put("upload", "key", b"first")
    eventually(lambda: secondary.counts()["verified_count"] == 1)
    assert secondary.client.status().position < 2 * BATCH_COUNT
    assert not secondary.client.status().in_sync

    primary.client.put("upload", "key", b"second")
    go_on.set()
    pair.settle()
    assert secondary.client.get("upload", "key", local=True) == b"second"
    eventually(lambda: secondary.sql("SELECT lookahead_cursor FROM site_identity") == [(None,)])


@pytest.mark.long
def test_a_bulk_delete_after_a_new_blob_does_not_crowd_it_out(held_back):
    (primary, secondary), _ = held_back
    secondary.stop()
    primary.client.put("upload", "key", b"content")
    assert primary.client.delete_prefix("lfs_object", "") == 3 * BATCH_COUNT
    secondary.start()
    eventually(lambda: secondary.counts()["verified_count"] == 1)
    assert secondary.client.status().position < 2 * BATCH_COUNT


@pytest.mark.long
def test_a_restore_that_takes_away_only_what_came_early_is_noticed(held_back, postgres):
    (primary, secondary), go_on = held_back
    backup = back_up(primary, postgres)
    blob = primary.client.put("upload", "forgotten", b"content")
    eventually(lambda: secondary.counts()["verified_count"] == 1)
    secondary.stop()
    primary.stop()

    go_on.set()
    primary.start(database_url=backup).client.put("upload", "later", b"in the same position")
    secondary.start()
    eventually(lambda: [found.id for found in secondary.client.stranded()] == [blob.id])
