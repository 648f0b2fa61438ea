"""The feed's nonces stay few, and a restore is still noticed."""

import pytest

from primary_service.db.passes import KEEP_FOR_EACH_SITE, KEEP_NEWEST
from tests.support.damage import back_up
from tests.support.waiting import eventually


def pass_months(primary):
    """As many passes of the sequencer, each with its nonce."""
    head = "(SELECT max(position) FROM feed_passes)"
    primary.sql(f"INSERT INTO feed_passes SELECT {head} + generate_series(1, {3 * KEEP_NEWEST})")
    primary.stop()
    primary.start()  # it tidies up at once, and then every few minutes
    bound = KEEP_NEWEST + KEEP_FOR_EACH_SITE
    eventually(lambda: primary.sql("SELECT count(*) FROM feed_passes")[0][0] <= bound)


@pytest.mark.long
def test_old_nonces_go_but_a_stopped_site_goes_on_and_a_restore_is_noticed(sites, postgres):
    primary, secondary = pair = sites.pair()
    primary.client.put("upload", "old", b"1")
    pair.settle()
    secondary.stop()
    pass_months(primary)
    secondary.start()
    pair.settle()
    assert "read again" not in secondary.log.read_text()

    backup = back_up(primary, postgres)
    primary.client.put("upload", "after the backup", b"2")
    pair.settle()
    for site in pair:
        site.stop()
    primary.start(database_url=backup)
    pass_months(primary)  # past the secondary's position, in another history
    secondary.start()
    eventually(lambda: secondary.status()["stranded_count"] == 1)
    assert secondary.live_keys() == ["old"]
