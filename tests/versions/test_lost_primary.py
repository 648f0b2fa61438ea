"""A secondary keeps locked bytes by its own clock, whatever its primary has become."""

import pytest

from tests.support.clocks import in_days, set_clock
from tests.support.damage import back_up
from tests.support.machine import assert_one_line_error
from tests.support.waiting import eventually

NO_LOCKS = "UPDATE blobs SET lock_mode = NULL, retain_until = NULL, promised_until = NULL, position = NULL"


@pytest.fixture
def pair(sites):
    """Both sites purge at once."""
    pair = sites.pair(trash_retention="0s")
    pair.primary.client.change_type("upload", versioning=True)
    return pair


def locked_blob(pair, mode="compliance"):
    blob = pair.primary.client.put("upload", "key", b"precious")
    pair.primary.client.lock("upload", key="key", mode=mode, until=in_days(365))
    pair.settle()
    return blob


def assert_keeps(secondary, primary, blob):
    """The purge of a later delete shows that the secondary has had its chance to purge the blob."""
    bait = primary.client.put("job_artifact", "bait", b"bait")
    primary.client.wait_for_copies("job_artifact", ["bait"])
    primary.client.delete("job_artifact", "bait")
    eventually(lambda: not secondary.files_of(bait))
    assert secondary.http.get(f"trash/upload/{blob.id}").content == b"precious"
    assert "lock_overridden" in secondary.problems()
    eventually(lambda: "lock_overridden" in str(primary.status()["secondaries"]))


def assert_locked_again(pair, blob):
    eventually(lambda: all(site.status()["healthy"] for site in pair))
    pair.settle()
    for site in pair:
        assert site.client.get("upload", "key", version=blob.id, local=True) == b"precious"
    primary = next(site for site in pair if site.role_now() == "primary")
    assert primary.http.delete(f"blobs/upload/key?version={blob.id}").status_code == 403


@pytest.mark.long
def test_an_overridden_lock_names_no_key_in_the_status(pair):
    locked_blob(pair)
    pair.primary.sql(NO_LOCKS)
    eventually(lambda: "lock_overridden" in str(pair.primary.status()["secondaries"]))
    assert not any("upload/key" in str(site.status()) for site in pair)
    assert "upload/key" in pair.secondary.http.get("failures").text


@pytest.mark.long
def test_a_primary_whose_database_was_edited(pair):
    primary, secondary = pair
    blob = locked_blob(pair)
    primary.sql(NO_LOCKS)
    eventually(lambda: secondary.problems() == {"lock_overridden"})
    primary.client.delete("upload", "key", version=blob.id)
    eventually(lambda: not primary.files_of(blob))
    assert_keeps(secondary, primary, blob)
    assert "geoblob stranded return" in secondary.run("status").stdout

    assert secondary.client.return_stranded().version_count == 1
    assert_locked_again(pair, blob)


@pytest.mark.long
@pytest.mark.parametrize("mode", ["compliance", "governance"])
def test_a_primary_whose_clock_is_years_ahead(pair, mode):
    primary, secondary = pair
    blob = locked_blob(pair, mode)
    primary.client.put("upload", "key", b"later")
    primary.client.change_type("upload", keep_versions=86_400)
    set_clock(primary, "3 years")
    eventually(lambda: not primary.files_of(blob))
    assert_keeps(secondary, primary, blob)

    set_clock(secondary, "3 years")
    eventually(lambda: not secondary.files_of(blob) and not secondary.problems())


@pytest.mark.long
def test_a_primary_that_removes_the_whole_type(pair):
    primary, secondary = pair
    blob = locked_blob(pair)
    primary.sql(NO_LOCKS)
    primary.client.delete("upload", "key", version=blob.id)
    primary.sql("UPDATE blob_types SET removed = true WHERE name = 'upload'")
    assert_keeps(secondary, primary, blob)


@pytest.mark.long
def test_a_database_from_before_the_lock_or_the_blob(pair, postgres):
    primary, secondary = pair
    without_blob = back_up(primary, postgres)
    primary.client.put("upload", "key", b"precious")
    without_lock = back_up(primary, postgres)
    blob = locked_blob(pair)
    for backup in (without_lock, without_blob):
        primary.stop()
        primary.start(database_url=backup)
        eventually(lambda: "lock_overridden" in secondary.problems())
        if backup == without_blob:
            assert_one_line_error(secondary.run("stranded", "discard", "--all"), "locked")
        assert_keeps(secondary, primary, blob)
        assert secondary.client.return_stranded().live_count == 1
        assert_locked_again(pair, blob)


@pytest.mark.long
@pytest.mark.parametrize("lock", [{"legal_hold": True}, {"mode": "governance", "until": in_days(365)}])
@pytest.mark.parametrize("cure", ["return_stranded", "promote"])
def test_a_lock_that_an_admin_could_lift_is_not_lifted_by_a_restored_database(pair, postgres, lock, cure):
    primary, secondary = pair
    blob = primary.client.put("upload", "key", b"precious")
    backup = back_up(primary, postgres)
    primary.client.lock("upload", key="key", **lock)
    pair.settle()
    primary.stop()
    primary.start(database_url=backup)
    eventually(lambda: secondary.problems() == {"lock_overridden"})
    primary.client.delete("upload", "key", version=blob.id)
    assert_keeps(secondary, primary, blob)
    getattr(secondary.client, cure)()
    eventually(lambda: {site.role_now() for site in pair} == {"primary", "secondary"})
    assert_locked_again(pair, blob)

    current = next(site for site in pair if site.role_now() == "primary")
    current.client.lock("upload", key="key", version=blob.id, mode=None, legal_hold=False, bypass_governance=True)
    current.client.delete("upload", "key", version=blob.id)
    eventually(lambda: not secondary.files_of(blob))


@pytest.mark.long
@pytest.mark.parametrize("force", [False, True])
def test_a_promoted_secondary_puts_the_lock_back(pair, force):
    primary, secondary = pair
    blob = locked_blob(pair)
    primary.sql(NO_LOCKS)
    primary.client.delete("upload", "key", version=blob.id)
    eventually(lambda: not primary.files_of(blob) and list(secondary.client.trash("upload")))
    secondary.client.promote(force=force)
    if force:
        primary.client.follow(secondary.url)
    eventually(lambda: primary.role_now() == "secondary" and primary.counts()["verified_count"] == 1)
    assert_locked_again(pair, blob)


@pytest.mark.long
def test_a_downgrade_waits_for_the_locks_and_leaves_versions_in_the_trash(sites):
    site = sites.new("primary").start()
    site.client.change_type("upload", versioning=True)
    old, _ = (site.client.put("upload", "key", content) for content in (b"1", b"2"))
    site.client.lock("upload", key="key", legal_hold=True)
    site.stop()
    assert_one_line_error(site.run_here("migrate", "--to", "0002"), "locked")
    site.start().client.lock("upload", key="key", legal_hold=False)
    site.stop()
    assert site.run_here("migrate", "--to", "0002").returncode == 0
    assert [blob.id for blob in site.start().client.trash("upload")] == [old.id]
    assert site.counts()["count"] == 1
