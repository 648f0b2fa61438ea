import json
from datetime import UTC, datetime
from uuid import uuid4

import pytest

from geoblob import GeoblobError
from shared.wire.replication import BATCH_COUNT
from tests.support.buckets import on_both_stores
from tests.support.machine import assert_one_line_error
from tests.support.proxy import Hold
from tests.support.sites import archive_of, problem_of
from tests.support.waiting import eventually


@on_both_stores
def test_the_secondary_is_away_while_the_primary_creates_replaces_deletes_and_purges(sites):
    primary, secondary = pair = sites.pair(trash_retention="0s")
    primary.client.put_archive("upload", archive_of(dict.fromkeys(["kept", "replaced", "deleted"], b"old")))
    pair.settle()
    secondary.stop()

    primary.client.put_archive("upload", archive_of(dict.fromkeys(["replaced", "created", "brief"], b"new")))
    primary.client.delete_keys("upload", ["deleted", "brief"])
    eventually(lambda: len(primary.blob_files()) == 3)
    assert primary.sql("SELECT count(*) FROM blobs WHERE purged_at IS NOT NULL") == [(3,)]

    secondary.start()
    pair.settle()
    live = pair.assert_same_blobs()
    assert [blob.key for blob in live] == ["created", "kept", "replaced"]
    eventually(lambda: set(secondary.blob_files()) == set(map(secondary.file_of, live)))
    assert (secondary.status()["stranded_count"], secondary.problems()) == (0, set())


@pytest.mark.long
def test_most_blobs_are_deleted_by_mistake(pair, primary, secondary, type):
    count = BATCH_COUNT + 50
    primary.client.put_archive(type, archive_of({f"dir/{n}": b"%d" % n for n in range(count)} | {"dir/long_gone": b""}))
    primary.client.put(type, "dir/1", b"overwritten")
    primary.client.delete(type, "dir/long_gone")
    pair.settle()
    before, downloaded = pair.assert_same_blobs(type), secondary.client.status().downloaded_bytes
    mistake = datetime.now(UTC)

    assert primary.run("rm", type, "--recursive").returncode == 0
    pair.settle()
    assert secondary.counts(type)["count"] == 0
    assert len(list(secondary.client.trash(type, deleted_since=mistake))) == count

    restored = primary.run("restore", type, "--recursive", "--since", mistake.isoformat())
    assert (restored.returncode, restored.stdout) == (0, f"Restored {count:,} blobs.\n")
    pair.settle()
    assert pair.assert_same_blobs(type) == before
    assert secondary.counts(type)["verified_count"] == count
    assert secondary.client.status().downloaded_bytes == downloaded


def test_each_site_lists_and_serves_its_trash(pair, primary, type):
    versions = []
    for content in (b"1", b"2", b"3"):
        versions.append(primary.client.put(type, "key", content))
        pair.settle()
    primary.client.delete(type, "key")
    pair.settle()

    for site in pair:
        first = site.http.get(f"trash/{type}", params={"limit": 2}).json()
        rest = site.http.get(f"trash/{type}", params={"cursor": first["next_cursor"]}).json()
        listed = [(item["id"], item["replaced"], item["deleted_by"]) for item in first["items"] + rest["items"]]
        assert listed == [(str(blob.id), blob is not versions[-1], "admin") for blob in versions]
        assert site.run("trash", type, "--read", versions[1].id).stdout == "2"
        assert problem_of(site.http.get(f"trash/{type}/{uuid4()}")) == (404, "not_found")
        assert problem_of(site.http.get(f"trash/upload/{versions[0].id}")) == (404, "not_found")
    assert len(json.loads(primary.run("trash", f"{type}/key", "--since", "1h", "--json").stdout)) == 3


def test_a_live_key_is_a_conflict_unless_it_is_replaced(pair, primary, secondary, type):
    old = primary.client.put(type, "taken", b"old")
    primary.client.put(type, "free", b"free")
    primary.client.delete_prefix(type, "")
    new = primary.client.put(type, "taken", b"new")

    assert problem_of(primary.http.post("trash/restore", json={"type": type, "key": "taken"})) == (409, "key_taken")
    swept = primary.client.restore(type, prefix="")
    assert (swept.count, swept.conflicts) == (1, ["taken"])
    assert_one_line_error(primary.run("restore", f"{type}/absent"), "no such blob")

    assert primary.run("restore", type, "--id", old.id, "--replace").returncode == 0
    pair.settle()
    assert secondary.client.get(type, "taken", local=True) == b"old"
    assert [blob.id for blob in primary.client.trash(type)] == [new.id]


@pytest.mark.long
@on_both_stores
def test_each_site_purges_by_its_own_retention_and_a_later_copy_gets_a_new_name(sites):
    primary, secondary = pair = sites.unstarted_pair()
    secondary.launch(trash_retention="0s")
    blob = primary.start().client.put("upload", "key", b"content")
    secondary.await_serving()
    pair.settle()
    primary.client.delete("upload", "key")
    eventually(lambda: not secondary.files_of(blob))
    assert (len(list(primary.client.trash("upload"))), list(secondary.client.trash("upload"))) == (1, [])

    primary.client.restore("upload", key="key")
    pair.settle()
    assert secondary.file_of(blob).name == f"{blob.id}.1"
    assert secondary.client.get("upload", "key", local=True) == b"content"

    primary.stop()
    primary.start(trash_retention="0s").client.delete("upload", "key")
    eventually(lambda: not primary.files_of(blob))
    with pytest.raises(GeoblobError, match="no such blob"):
        primary.client.restore("upload", id=blob.id)


@pytest.mark.long
def test_replaced_bytes_stay_until_the_successor_is_verified(sites, proxy):
    primary, secondary = pair = sites.pair(through=proxy, trash_retention="0s")
    replaced, deleted = (primary.client.put("upload", key, b"old") for key in ("replaced", "deleted"))
    pair.settle()
    proxy.rule = hold = Hold()
    primary.client.put("upload", "replaced", b"new")
    assert hold.reached.wait(30)
    primary.client.delete("upload", "deleted")

    eventually(lambda: not secondary.files_of(deleted))
    assert secondary.file_of(replaced).read_bytes() == b"old"
    hold.released.set()
    eventually(lambda: not secondary.files_of(replaced))


def test_a_file_that_cannot_be_removed_holds_up_no_purge(sites):
    primary = sites.new("primary", trash_retention="0s").start()
    stuck, other = (primary.client.put("upload", key, b"x") for key in ("stuck", "other"))
    (path := primary.file_of(stuck)).unlink()
    path.mkdir()
    primary.client.delete_prefix("upload", "")
    eventually(lambda: not primary.files_of(other) and primary.sql("SELECT * FROM blob_purges") == [])
    assert path.name in primary.log.read_text()


def test_a_blob_from_the_trash_is_not_verified_until_it_has_been_read(pair, primary, type):
    blob = primary.client.put(type, "key", b"content")
    pair.settle()
    primary.client.delete(type, "key")
    pair.settle()
    primary.file_of(blob).unlink()
    primary.client.restore(type, key="key")
    primary.client.wait_until_verified(60)
    assert primary.file_of(blob).read_bytes() == b"content"
    pair.settle()


def test_a_primary_sweeps_what_it_had_half_downloaded_of_a_deleted_blob_as_a_secondary(sites):
    primary = sites.new("primary", trash_retention="0s").start()
    blob = primary.client.put("upload", "key", b"content")
    primary.client.delete("upload", "key")
    eventually(lambda: not primary.files_of(blob))
    (primary.store / f"tmp/partial-{blob.id}").write_bytes(b"con")
    eventually(lambda: not primary.temporary_files())
