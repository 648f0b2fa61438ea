import json
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

from tests.failover.stale_backup import pair_with_a_stale_backup
from tests.support.buckets import on_both_stores
from tests.support.damage import back_up, flip_a_byte
from tests.support.machine import assert_one_line_error, free_port
from tests.support.sites import archive_of, assert_settled, problem_of
from tests.support.waiting import eventually


@pytest.mark.long
@on_both_stores
def test_what_the_new_primary_never_received_comes_from_the_sites_that_follow_it(sites):
    a, b, c = sites.trio()
    a.client.put("upload", "everywhere", b"1")
    a.client.wait_until_verified(60)
    a.client.control_site("b", paused=True)
    a.client.put_archive("upload", archive_of({"at c": b"22", "deleted": b"gone"}))
    a.client.wait_until_verified(60, secondaries=["c"])
    a.client.control_site("c", paused=True)
    a.client.put("upload", "only at a", b"333")
    a.client.delete("upload", "deleted")
    eventually(lambda: "only at a" in b.live_keys() and "deleted" not in b.live_keys())
    b.stop()
    a.client.control_site("c", paused=False, exclude=["upload/only at a"])
    a.client.put("upload", "unknown to b", b"4444")
    a.client.wait_until_verified(60, secondaries=["c"])
    a.kill()

    promoted = b.start().run("promote", "--force")
    assert promoted.returncode == 0
    assert "last contact, at 20" in promoted.stdout
    assert [line for line in promoted.stdout.splitlines() if line[0] == " "] == ["  upload/at c", "  upload/only at a"]
    b.client.put("upload", "new", b"55555")
    eventually(lambda: b.counts()["checksum_failed_count"] == 2)
    assert problem_of(b.http.get("blobs/upload/at c")) == (503, "blob_unavailable")
    assert problem_of(b.http.post("trash/restore", json={"type": "upload", "key": "deleted"})) == (404, "not_found")

    b.client.control_site("c", paused=False, exclude=[])
    before = c.status()["downloaded_bytes"]
    c.client.follow(b.url)
    eventually(lambda: b.counts()["checksum_failed_count"] == 1 and c.status()["stranded_count"] == 1)
    assert c.client.return_stranded().live_count == 1

    a.start()
    eventually(lambda: a.problems() == {"fenced"})
    assert a.run("follow", b.url).returncode == 0
    assert_settled(b, a, c)
    assert list(b.contents()) == ["at c", "everywhere", "new", "only at a", "unknown to b"]
    assert (a.status()["downloaded_bytes"], c.status()["downloaded_bytes"] - before) == (5, 5 + 3)


@pytest.mark.long
@on_both_stores
def test_both_sides_of_a_partition_take_writes_and_none_is_lost(sites, proxy):
    a, b = pair = sites.pair(through=proxy)
    a.client.put("upload", "contested", b"before")
    pair.settle()
    proxy.aim_at(f"http://127.0.0.1:{free_port()}")
    a.client.put_type("upload")  # ends the poll that is under way
    eventually(lambda: "primary_unreachable" in b.problems())

    assert b.client.promote(force=True).missing == []
    a.client.put_archive("upload", archive_of({"contested": b"a's", "only a": b"a"}))
    b.client.put_archive("upload", archive_of({"contested": b"b's", "only b": b"b"}))
    assert "may be taking writes" in b.status()["secondaries"][0]["problems"][0]["message"]

    proxy.aim_at(a.url)
    eventually(lambda: a.problems() == {"fenced"})
    a.stop()
    refused = a.start().http.put("blobs/upload/late")
    assert (problem_of(refused), refused.json()["primary_url"]) == ((409, "not_primary"), b.url)

    a.client.follow(b.url, b.client.add_site("a").token)
    eventually(lambda: [blob.key for blob in a.client.stranded()] == ["contested", "only a"])
    [displaced] = a.client.return_stranded().trashed
    assert_settled(b, a)
    assert b.contents() == {"contested": b"b's", "only a": b"a", "only b": b"b"}
    assert b"".join(b.client.stream_from_trash("upload", displaced.id)) == b"a's"


@pytest.mark.long
def test_two_forced_promotions_at_once_are_reported_and_one_can_give_way(sites):
    a, b, c = sites.trio()
    a.kill()
    with ThreadPoolExecutor() as threads:
        assert [report.epoch for report in threads.map(lambda site: site.client.promote(force=True), (b, c))] == [2, 2]
    eventually(lambda: b.problems() == c.problems() == {"rival_primary"})
    c.client.put("upload", "at c", b"c")

    c.client.follow(b.url)
    eventually(lambda: c.status()["stranded_count"] == 1 and not b.problems())
    c.client.return_stranded()
    b.client.remove_site("primary")
    assert_settled(b, c)
    assert b.contents() == {"at c": b"c"}


@pytest.mark.long
def test_a_primary_restored_from_before_a_failover_is_fenced_until_it_is_forced(sites, postgres):
    a, b, backup = pair_with_a_stale_backup(sites, postgres)
    a.stop()

    a.start(database_url=backup)
    eventually(lambda: a.problems() == {"fenced"} and b.problems() == {"stale_primary"})
    assert b.contents() == {"later": b"1"}
    assert_one_line_error(a.run("promote"), "--force")
    assert json.loads(a.run("promote", "--force", "--json").stdout)["epoch"] == 4
    eventually(lambda: b.status()["stranded_count"] == 1)

    assert b.client.promote(force=True).stranded_count == 1
    assert b.contents() == {"later": b"1"}


@pytest.mark.long
def test_a_restored_former_primary_takes_no_write(sites, postgres):
    a, b = sites.pair()
    backup = back_up(a, postgres)
    b.client.promote()
    eventually(lambda: a.role_now() == "secondary")
    for site in (a, b):
        site.stop()
    for restored in (postgres.new_database(copy_of=backup), backup):
        assert problem_of(a.start(database_url=restored).http.put("blobs/upload/key")) == (409, "not_primary")
        a.stop()


@pytest.mark.long
def test_a_blob_that_the_next_primary_only_heard_of_is_stranded_and_not_deleted(sites):
    a, b, c = sites.trio()
    b.stop()
    a.client.control_site("c", paused=True)
    a.client.put("upload", "only at a", b"1")
    eventually(lambda: "only at a" in c.live_keys())
    a.kill()
    b.start().client.promote(force=True)
    c.client.follow(b.url)
    eventually(lambda: "only at a" not in c.live_keys() and not c.status()["paused"])
    c.client.promote()

    a.start().client.follow(c.url)
    eventually(lambda: a.status()["stranded_count"] == 1)
    a.client.return_stranded()
    assert c.contents() == {"only at a": b"1"}


@pytest.mark.long
def test_a_key_keeps_its_version_if_only_the_first_half_of_an_overwrite_has_arrived(sites, proxy):
    a, b = pair = sites.pair(through=proxy, trash_retention="1h")
    a.client.put("upload", "held", b"old")
    pair.settle()

    def end_pages_before_the_successors(exchange):
        if exchange.route == "changes":
            page = json.loads(b"".join(exchange.body))
            page["items"] = [item for item in page["items"] if item["deleted_at"]]
            exchange.headers.pop("content-length")
            exchange.body = [json.dumps(page).encode()]

    proxy.rule = end_pages_before_the_successors
    for key, content in (("held", b"new"), ("never held", b"old"), ("never held", b"new")):
        a.client.put("upload", key, content)
    eventually(lambda: b.sql("SELECT count(*) FROM blob_registry WHERE replaced") == [(2,)])
    a.kill()

    b.client.promote(force=True)
    assert (b.contents(), list(b.client.trash("upload"))) == ({"held": b"old"}, [])
    assert problem_of(b.http.get("blobs/upload/never held")) == (404, "not_found")


@pytest.mark.long
def test_copies_that_were_off_the_schedule_are_read_again_after_a_forced_promotion(sites, postgres):
    a, b = pair = sites.pair()
    excluded = a.client.put("lfs_object", "excluded", b"1")
    backup = back_up(a, postgres)
    stranded = a.client.put("upload", "stranded", b"2")
    pair.settle()
    a.stop()
    a.start(database_url=backup).client.control_site("secondary", exclude=["lfs_object"])
    eventually(lambda: b.status()["stranded_count"] == b.counts("lfs_object")["excluded_count"] == 1)
    a.kill()
    for blob in (excluded, stranded):
        flip_a_byte(b.file_of(blob))

    b.client.promote(force=True)
    eventually(lambda: [b.counts(type)["checksum_failed_count"] for type in ("lfs_object", "upload")] == [1, 1])


def test_only_a_member_of_the_cluster_can_fence(pair, primary, secondary):
    [(cluster,)] = primary.sql("SELECT cluster_id::text FROM site_identity")

    def claim(token, cluster_id=cluster):
        term = {"cluster_id": cluster_id, "epoch": 9, "term_id": str(uuid4())}
        with primary.http_with(token) as http:
            return problem_of(http.post("replication/introduction", json={"site_id": str(uuid4()), "term": term}))

    assert claim("stranger") == claim(secondary.token) == (401, "unauthorized")
    assert claim(primary.token) == (403, "forbidden")
    assert claim(pair.site_token, str(uuid4())) == (409, "foreign_primary")
    assert not primary.status()["fenced"]


def test_follow_changes_nothing_unless_this_clusters_primary_answers(sites, pair, primary, secondary):
    stranger = sites.new("primary").start()
    token = stranger.client.add_site("s").token
    assert_one_line_error(secondary.run("follow", f"127.0.0.1:{free_port()}"), "Cannot reach")
    assert_one_line_error(secondary.run("follow", stranger.url), "--site-token")
    assert_one_line_error(secondary.run("follow", stranger.url, "--site-token", token), "cluster")
    assert_one_line_error(secondary.run("follow", "ftp://host"), "PRIMARY_URL", status=2)
    assert_one_line_error(primary.run("follow", secondary.url), "is not the primary")
    assert_one_line_error(primary.run("follow", primary.url, "--site-token", pair.site_token), "itself")
    assert (primary.role_now(), secondary.status()["primary_url"]) == ("primary", primary.url)


def forced_while_the_primary_was_away(a, b, stranded):
    a.stop()
    b.start().client.promote(force=True)
    a.start()
    eventually(lambda: a.problems() == {"fenced"})
    a.client.follow(b.url)
    eventually(lambda: a.status().get("stranded_count") == stranded)


@pytest.mark.long
def test_a_returned_blob_is_healed_although_the_new_primary_once_excluded_it(sites):
    a, b = pair = sites.pair()
    a.client.control_site("secondary", exclude=["upload/tmp"])
    blob = a.client.put("upload", "tmp/key", b"content")
    a.client.delete("upload", "tmp/key")
    pair.settle()
    b.stop()
    a.client.restore("upload", key="tmp/key")
    forced_while_the_primary_was_away(a, b, stranded=1)
    assert a.client.return_stranded().live_count == 1
    assert_settled(b, a)

    b.file_of(blob).write_bytes(b"damaged")
    b.client.reverify()
    eventually(lambda: b.file_of(blob).read_bytes() == b"content")


@pytest.mark.long
def test_failing_back_after_a_discard_has_no_site_relist(sites):
    a, b = sites.pair()
    b.stop()
    a.client.put_archive("upload", archive_of({str(n): b"x" for n in range(50)}))
    a.status()
    forced_while_the_primary_was_away(a, b, stranded=50)
    a.client.discard_stranded("upload")
    a.client.promote()
    a.client.put("upload", "later", b"1")
    assert_settled(a, b)
    assert b.sql("SELECT role, listing FROM site_identity") == [("secondary", 0)]
