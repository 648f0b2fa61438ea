import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from geoblob import GeoblobError
from shared.wire.replication import SMALL_BLOB
from tests.support.machine import assert_one_line_error, write_tree
from tests.support.proxy import Hold
from tests.support.sites import archive_of, problem_of
from tests.support.waiting import eventually

LARGE = os.urandom(2 * SMALL_BLOB)


def held_by(site):
    return [entry.key for entry in site.client.registry("upload", state="synced")]


@pytest.mark.long
def test_a_pause_and_a_stop_hand_a_running_download_back_and_it_resumes(sites, proxy):
    primary, secondary = pair = sites.pair(through=proxy)
    proxy.rule = hold = Hold(after=len(LARGE) * 3 // 4)
    primary.client.put("upload", "large", LARGE)
    eventually(lambda: sum(path.stat().st_size for path in secondary.temporary_files()) >= len(LARGE) // 2)

    assert primary.run("sites", "pause", "secondary").returncode == 0
    primary.client.put("upload", "small", b"small")
    eventually(lambda: secondary.counts()["pending_count"] == 2)
    hold.released.set()
    status = secondary.client.status()
    assert (status.paused, status.healthy, status.in_sync, held_by(secondary)) == (True, True, False, [])
    relayed = secondary.http.get("blobs/upload/small")
    assert (relayed.content, relayed.headers["geoblob-site"]) == (b"small", "primary")
    eventually(lambda: primary.run("status", "--max-lag", "0s").returncode == 1)
    assert primary.run("status", "--max-lag", "1h").returncode == 0

    proxy.rule = hold = Hold()
    primary.client.control_site("secondary", paused=False)
    eventually(lambda: secondary.counts()["started_count"] == 2)
    secondary.stop()
    assert secondary.sql("SELECT DISTINCT state, retry_count, lease_token FROM blob_registry") == [(0, 0, None)]
    hold.released.set()
    secondary.start()
    pair.settle()
    assert secondary.client.get("upload", "large", local=True) == LARGE
    assert secondary.client.status().downloaded_bytes < len(LARGE) * 1.3


def test_the_lag_that_a_primary_shows_grows_between_heartbeats(sites):
    primary, secondary = sites.pair()
    primary.client.control_site("secondary", paused=True)
    primary.client.put("upload", "key", b"content")
    eventually(lambda: primary.client.status().secondaries[0].lag_seconds)
    secondary.kill()

    def grows():
        first, second = (primary.client.status().secondaries[0] for _ in range(2))
        return second.healthy and second.as_of == first.as_of and second.lag_seconds > first.lag_seconds

    eventually(grows)


@pytest.mark.long
def test_widening_backfills_and_narrowing_deletes_nothing_until_a_prune(sites):
    primary, secondary = pair = sites.pair()

    def choose(*flags):
        assert primary.run("sites", "set", "secondary", *flags).returncode == 0
        pair.settle()

    choose("--include", "upload/a/", "--include", "upload/b", "--exclude", "upload/a/tmp")
    primary.client.put_archive("upload", archive_of(dict.fromkeys(["a", "a/1", "a/tmp/1", "ab", "c"], b"x")))
    primary.client.put("upload", "b/1", b"x")
    pair.settle()
    assert (held_by(secondary), secondary.counts()["excluded_count"]) == (["a", "a/1", "b/1"], 3)
    assert secondary.client.status().in_sync
    assert secondary.client.get("upload", "c") == b"x"

    choose("--include", "upload/c")
    assert (len(secondary.blob_files()), list(secondary.client.trash("upload"))) == (4, [])
    secondary.stop()
    assert primary.run("sites", "prune", "secondary").returncode == 0
    primary.client.control_site("secondary", include=["upload/a"])  # neither may be pruned: one was wanted, one is
    secondary.start()
    pair.settle()
    assert [(blob.key, blob.deleted_at) for blob in secondary.client.trash("upload")] == [("b/1", None)]

    waited = primary.http.post("wait", json={"type": "upload", "keys": ["b/1"], "timeout": 0.5})
    assert problem_of(waited) == (504, "replication_timeout")
    described = primary.client.put("upload", "b/1", b"x", metadata={"note": "news of it does not undo the prune"})
    pair.settle()

    secondary.stop()
    secondary.start(trash_retention="0s")
    eventually(lambda: len(secondary.blob_files()) == 3)
    primary.client.put("upload", "c", b"replaces a version that is held, but excluded")
    primary.client.prune_site("secondary")
    eventually(lambda: len(secondary.blob_files()) == 2)

    choose("--include", "upload/none")
    secondary.file_of(primary.client.checksum("upload", "a")).write_bytes(b"rots while nobody looks")
    choose("--include", "", "--exclude", "")
    assert len(held_by(secondary)) == len(secondary.blob_files()) == 6
    assert secondary.file_of(primary.client.checksum("upload", "a")).read_bytes() == b"x"
    assert described in pair.assert_same_blobs()
    assert_one_line_error(primary.run("sites", "set", "secondary", "--include", "uplaod"), "no type 'uplaod'")


@pytest.mark.long
def test_the_bandwidth_limit_is_the_whole_sites_and_lifts_at_once(sites):
    """Only that it is not exceeded: how close it comes is the benchmark's to say."""
    primary, secondary = pair = sites.pair()
    sites.another_process_of(secondary).start()
    assert "4.0 MiB/s" in primary.run("sites", "set", "secondary", "--bandwidth-limit", "4MiB/s").stdout
    files = {str(n): os.urandom(size) for n, size in enumerate([SMALL_BLOB + 1] * 2 + [2**16] * 64)}
    started = time.monotonic()
    primary.client.put_archive("upload", archive_of(files))
    pair.settle()
    assert time.monotonic() - started > 0.9 * sum(map(len, files.values())) / 2**22

    primary.client.control_site("secondary", bandwidth_limit=100)
    primary.client.put("upload", "a day's worth", LARGE)
    eventually(lambda: secondary.counts()["started_count"] == 1)
    eventually(lambda: secondary.client.status().seconds_left is not None)
    primary.client.control_site("secondary", bandwidth_limit=None)
    pair.settle()


def test_a_write_can_wait_for_its_copies(sites, tmp_path):
    primary, secondary = sites.pair()
    other_process = sites.another_process_of(primary).start()

    def is_verified(key):
        return bool(secondary.client.registry_entry("upload", key).verified_at)

    assert other_process.http.put("blobs/upload/one?wait=1", content=LARGE).status_code == 201
    assert is_verified("one")
    assert primary.http.put("blobs/upload/one?wait=1", content=LARGE).status_code == 200
    assert primary.http.post("blobs/upload?wait=1", content=archive_of({"two": b"2"})).json()["stored"] == 1
    assert is_verified("two")
    too_many = primary.http.put("blobs/upload/three?wait=2&timeout=0.3", content=b"3")
    assert (problem_of(too_many), too_many.json()["blob"]["key"]) == ((504, "replication_timeout"), "three")
    assert primary.client.get("upload", "three") == b"3"

    primary.client.control_site("secondary", exclude=["upload/folder/b"])
    push = ("push", write_tree(tmp_path / "source", {"a": b"1", "b": b"2"}), "upload/folder", "--wait")
    assert_one_line_error(primary.run(*push, "2"), "the primary has 1", status=2)
    assert_one_line_error(primary.run(*push, "1", "--timeout", "0.3s"), "verified at 0 of the 1")
    with ThreadPoolExecutor(1) as thread:
        unchanged = thread.submit(primary.run, *push, "1")
        eventually(lambda: primary.sql("SELECT 1 FROM waits"))
        primary.client.control_site("secondary", exclude=[])
        assert "2 unchanged" in unchanged.result().stdout
    assert is_verified("folder/b")
    assert primary.sql("SELECT * FROM waits WHERE expires_at > now()") == []


@pytest.mark.long
def test_a_pruned_version_is_not_listed_as_replaced_or_deleted(sites):
    primary, secondary = pair = sites.pair()
    primary.client.change_type("upload", versioning=True)
    first, *_ = [primary.client.put("upload", "key", content) for content in (b"1", b"2", b"3")]
    primary.client.delete("upload", "key")
    pair.settle()
    primary.client.delete("upload", "key", version=first.id)
    primary.client.control_site("secondary", exclude=["upload"])
    primary.client.prune_site("secondary")
    eventually(lambda: len(list(secondary.client.trash("upload"))) == 3)
    listed = secondary.run("trash").stdout.splitlines()
    assert [str(first.id) in line for line in listed if " pruned " not in line] == [True]


def test_a_wait_that_is_hopeless_is_refused_however_the_type_is_spelled(primary, type, tmp_path):
    primary.client.change_type(type, replication_enabled=False)
    with pytest.raises(GeoblobError, match="is off"):
        primary.client.push(write_tree(tmp_path, {"a": b"1"}), type.replace("_", "-"), wait=1, timeout=0)
    assert primary.live_keys(type) == []
