"""What happens between a change of the filters and the moment when it has reached every row."""

from functools import partial

import pytest

from geoblob import GeoblobError
from tests.support.damage import flip_a_byte, skip_until
from tests.support.waiting import eventually


@pytest.fixture
def excluded(sites, tmp_path):
    """A pair whose secondary has a copy of an excluded blob, and a file without which it carries out no request."""
    primary, secondary = pair = sites.unstarted_pair()
    (switch := tmp_path / "switch").touch()
    secondary.sabotage = partial(skip_until, "shared.upkeep.redo.carry_on", switch)
    blob = primary.start().client.put("upload", "key", b"content")
    secondary.start()
    pair.settle()
    primary.client.control_site("secondary", exclude=["upload"])
    eventually(lambda: secondary.counts()["excluded_count"] == 1 and secondary.status()["in_sync"])
    switch.unlink()
    return pair, blob, switch


@pytest.mark.long
def test_a_copy_that_the_feed_names_before_the_filter_reaches_it_is_read_again(excluded):
    pair, blob, switch = excluded
    primary, secondary = pair
    flip_a_byte(secondary.file_of(blob))
    primary.client.control_site("secondary", exclude=[])
    primary.client.put("upload", "key", b"content", content_type="text/x-other")
    eventually(lambda: secondary.counts()["excluded_count"] == 0)
    switch.touch()
    pair.settle()
    assert secondary.file_of(blob).read_bytes() == b"content"


@pytest.mark.long
def test_a_promotion_waits_for_a_lifted_filter_before_it_refuses_writes(excluded):
    (primary, secondary), _, switch = excluded
    primary.sql("CREATE TABLE fences (fence jsonb)")
    primary.sql("CREATE RULE note AS ON UPDATE TO site_identity DO ALSO INSERT INTO fences VALUES (new.fence)")
    primary.client.control_site("secondary", exclude=["upload/key"])
    eventually(lambda: secondary.status()["open_request_count"] == 1)
    assert [obstacle.code for obstacle in secondary.client.promote(dry_run=True).obstacles] == ["excluded"]

    primary.client.control_site("secondary", exclude=[])
    eventually(lambda: not secondary.client.promote(dry_run=True).obstacles)
    with pytest.raises(GeoblobError, match="not verified everything in time"):
        secondary.client.promote(timeout=1)
    assert primary.sql("SELECT count(fence) FROM fences") == [(0,)]
    switch.touch()
    assert secondary.client.promote().promoted
