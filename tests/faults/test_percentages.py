import pytest

from tests.support.rows import add_blobs

VERIFIED = {"verification_state": 2, "verified_at": "now()", "unverified_since": "NULL"}
FAILED = {"verification_state": 3, "verification_failure": "'x: y'", "verification_retry_at": "now() + '1 day'"}


@pytest.mark.long
def test_one_failure_among_100000_is_never_100_percent_and_an_empty_type_is_complete(sites):
    primary, secondary = sites.pair()
    primary.stop()
    add_blobs(secondary.settings["database_url"], 99_999, state=2, **VERIFIED)
    add_blobs(secondary.settings["database_url"], 1, state=3, retry_at="now() + '1 day'", **FAILED)

    counts, empty = secondary.counts("upload"), secondary.counts("lfs_object")
    assert (counts["count"], counts["failed_count"], counts["verification_failed_count"]) == (100_000, 1, 1)
    assert (counts["synced_percentage"], counts["verified_percentage"]) == (99.99, 99.99)
    assert (empty["count"], empty["synced_percentage"], empty["verified_percentage"]) == (0, 100, 100)
    assert "99,999 (99.99%)" in secondary.run("status").stdout

    secondary.stop()
    add_blobs(primary.settings["database_url"], 99_999, **VERIFIED)
    add_blobs(primary.settings["database_url"], 1, **FAILED)
    shown = primary.start().run("status")
    assert (shown.returncode, "99,999 (99.99%)" in shown.stdout) == (1, True)
    assert primary.counts()["checksum_failed_count"] == 1
