import json
import os
import signal

import pytest

from shared.tokens import new_token
from shared.wire.replication import SMALL_BLOB
from tests.support.buckets import on_both_stores
from tests.support.damage import back_up
from tests.support.machine import assert_one_line_error
from tests.support.sites import archive_of, problem_of
from tests.support.waiting import eventually


@pytest.mark.long
@on_both_stores
def test_the_primary_is_restored_and_writes_past_the_secondarys_position(sites, postgres):
    primary, secondary = pair = sites.pair()
    put = primary.client.put
    primary.client.put_archive(
        "upload", archive_of(dict.fromkeys(["kept", "undeleted", "overwritten", "deleted"], b"old"))
    )
    primary.client.delete("upload", "undeleted")
    pair.settle()
    backup = back_up(primary, postgres)

    primary.client.restore("upload", key="undeleted")
    primary.client.delete("upload", "deleted")
    primary.client.put_type("later_type")
    large = os.urandom(SMALL_BLOB + 1)
    forgotten = [
        put("later_type", "key", b"typed"),
        put("upload", "forgotten", large, metadata={"note": "kept"}),
        put("upload", "overwritten", b"forgotten"),
        put("upload", "retaken", b"forgotten"),
        put("upload", "unwanted", b"forgotten"),
    ]
    pair.settle()
    position = secondary.client.status().position
    secondary.stop()
    primary.stop()

    primary.start(database_url=backup, trash_retention="0s")
    new = {f"new/{n}": b"new" for n in range(30)} | {"retaken": b"newer"}
    primary.client.put_archive("upload", archive_of(new))
    assert primary.client.status().position > position
    secondary.start(trash_retention="0s")
    pair.settle()

    at_backup = dict.fromkeys(["kept", "overwritten", "deleted"], b"old")
    assert primary.contents() == secondary.contents() == at_backup | new
    stranded = [blob.key for blob in secondary.client.stranded()]
    assert stranded == ["key", "forgotten", "overwritten", "retaken", "undeleted", "unwanted"]
    assert (secondary.status()["stranded_count"], secondary.problems()) == (6, {"stranded"})
    assert "geoblob stranded return" in secondary.run("status").stdout
    assert len(secondary.run("stranded").stdout.splitlines()) == 6

    # Both sites purge at once now, but neither does so for the stale tombstone.
    [stale] = primary.client.trash("upload")
    bait = put("upload", "bait", b"x")
    pair.settle()
    primary.client.delete("upload", "bait")
    eventually(lambda: not primary.files_of(bait) and not secondary.files_of(bait))
    assert [site.file_of(stale).read_bytes() for site in pair] == [b"old", b"old"]
    eventually(lambda: primary.status()["unknown_file_count"] == len(forgotten))

    assert "database was restored" in primary.run("status").stdout

    assert [problem.code for problem in secondary.client.failures().problems] == ["stranded"]
    assert_one_line_error(secondary.run("stranded", "return", "upload/typo"), "Nothing is stranded")
    assert_one_line_error(secondary.run("stranded", "discard"), "--all", status=2)
    assert secondary.run("stranded", "discard", "upload/unwanted").returncode == 0
    eventually(lambda: not secondary.files_of(forgotten[-1]))
    for site in (secondary, primary):
        site.stop()
        site.start(trash_retention="1d")

    returned = secondary.run("stranded", "return", "--json")
    result = json.loads(returned.stdout)
    assert sorted(blob["key"] for blob in result.pop("trashed")) == ["overwritten", "retaken"]
    assert result == {"live_count": 3, "trashed_count": 2, "failed_count": 0, "added_types": ["later_type"]}
    assert secondary.status()["stranded_count"] == 0
    pair.settle()
    assert primary.contents() == secondary.contents() == at_backup | new | {"forgotten": large, "undeleted": b"old"}
    assert pair.assert_same_blobs("later_type") == [forgotten[0]]
    assert forgotten[1] in pair.assert_same_blobs()
    for site in pair:
        assert [blob.id for blob in site.client.trash("upload")] == [blob.id for blob in forgotten[2:4]]
        assert b"".join(site.client.stream_from_trash("upload", forgotten[2].id)) == b"forgotten"
        eventually(lambda site=site: site.client.status().healthy)


@pytest.mark.long
def test_a_restored_primary_gets_back_what_it_had_purged(sites, postgres):
    primary, secondary = pair = sites.pair()
    blob = primary.client.put("upload", "key", b"content")
    pair.settle()
    primary.settings["trash_retention"] = "0s"
    backup = back_up(primary, postgres)
    primary.client.delete("upload", "key")
    eventually(lambda: not primary.files_of(blob))
    pair.settle()

    primary.stop()
    primary.start(database_url=backup)
    pair.settle()
    assert primary.contents() == secondary.contents() == {"key": b"content"}
    assert secondary.status()["stranded_count"] == 0


@on_both_stores
def test_a_restored_secondary_checks_its_files_and_catches_up(sites, postgres):
    primary, secondary = pair = sites.pair()
    purged = primary.client.put("upload", "purged", b"comes back")
    pair.settle()
    secondary.settings["trash_retention"] = "0s"
    backup = back_up(secondary, postgres)
    primary.client.delete("upload", "purged")
    primary.client.put("upload", "later", b"later")
    eventually(lambda: not secondary.files_of(purged))
    secondary.stop()
    primary.client.restore("upload", key="purged")

    secondary.start(database_url=backup)
    assert "the database was restored" in secondary.log.read_text()
    pair.settle()
    assert secondary.contents() == {"purged": b"comes back", "later": b"later"}


@pytest.mark.long
def test_the_secondary_is_pointed_at_a_fresh_primary(sites):
    primary, secondary = pair = sites.pair(trash_retention="0s")
    primary.client.put("upload", "key", b"content")
    pair.settle()
    stranger = sites.new("primary", pair="secondary", site_token=(token := new_token())).start()
    stranger.client.put("upload", "key", b"other")

    for site_token, code in {pair.site_token: "site_token_refused", token: "foreign_primary"}.items():
        secondary.stop()
        secondary.start(primary_url=stranger.url, site_token=site_token)
        eventually(lambda code=code: secondary.problems() == {code})
        assert (secondary.contents(), secondary.status()["stranded_count"]) == ({"key": b"content"}, 0)
        assert problem_of(secondary.http.post("stranded/return", json={})) == (503, code)
        with secondary.http_with(stranger.token) as as_stranger:
            assert as_stranger.get("status").status_code == 401

    secondary.stop()
    secondary.start(primary_url=primary.url, site_token=pair.site_token)
    eventually(lambda: secondary.client.status().healthy)


@pytest.mark.long
def test_postgresql_restarts_under_either_service(sites):
    primary, _ = pair = sites.pair(database_url=None)
    for site in pair:
        postmaster = int((site.dir / "postgres/postmaster.pid").read_text().split()[0])
        (site.dir / "postgres/postgresql.auto.conf").write_text("not a setting\n")  # keeps it down
        os.kill(postmaster, signal.SIGQUIT)
        eventually(lambda site=site: site.http.get(f"{site.url}/readyz").status_code == 503)
        assert problem_of(site.http.get("status")) == (503, "database_unavailable")
        assert site.http.get(f"{site.url}/healthz").status_code == 200
        assert primary.http.put("blobs/upload/during", content=b"x").status_code == (503 if site is primary else 201)

        (site.dir / "postgres/postgresql.auto.conf").write_text("")
        eventually(lambda site=site: site.http.get(f"{site.url}/readyz").status_code == 200)
        primary.client.put("upload", site.role, b"after")
        pair.settle()
        eventually(lambda: not any(site.problems() for site in pair))
    assert len(pair.assert_same_blobs()) == 3


@pytest.mark.long
def test_a_failover_does_not_purge_the_last_copy_of_a_blob_that_a_restore_forgot(sites, postgres):
    old, new = pair = sites.pair(trash_retention="0s")
    backup = back_up(old, postgres)
    old.client.control_site("secondary", paused=True)
    only_here = old.client.put("upload", "key", b"the last copy")
    eventually(lambda: new.live_keys() == ["key"])
    new.stop()
    old.stop()
    old.start(database_url=backup)
    new.start()
    eventually(lambda: new.live_keys() == [] and new.status()["in_sync"])

    new.client.promote()
    eventually(lambda: old.role_now() == "secondary")
    bait = new.client.put("upload", "bait", b"bait")
    pair.settle()
    new.client.delete("upload", "bait")
    eventually(lambda: not old.files_of(bait))
    assert old.file_of(only_here).read_bytes() == b"the last copy"


@pytest.mark.long
def test_a_restored_secondary_finds_its_file_as_soon_as_the_primary_has_lost_the_blob(sites, postgres):
    primary, secondary = pair = sites.pair()
    backup = back_up(secondary, postgres)
    blob = primary.client.put("upload", "key", b"the last copy")
    pair.settle()
    secondary.stop()
    primary.file_of(blob).unlink()
    secondary.start(database_url=backup)
    eventually(lambda: primary.files_of(blob))
    assert primary.file_of(blob).read_bytes() == b"the last copy"
    assert "lost_on_primary" not in secondary.log.read_text()
