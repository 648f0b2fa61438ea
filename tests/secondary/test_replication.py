import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from geoblob import GeoblobError
from shared.wire.replication import BATCH_COUNT, SMALL_BLOB
from tests.support.buckets import on_both_stores
from tests.support.machine import tree
from tests.support.sites import archive_of, problem_of
from tests.support.waiting import eventually


@pytest.mark.parametrize("built_in", ["job_artifact", "package_file", "lfs_object", "upload"])
def test_a_blob_of_each_built_in_type_is_copied_and_verified(pair, primary, secondary, built_in):
    blob = primary.client.put(built_in, "end/to/end", built_in.encode())
    pair.settle()
    entry = secondary.client.registry_entry(built_in, "end/to/end")
    assert (entry.id, entry.state, entry.verification_state) == (blob.id, "synced", "succeeded")
    assert (entry.verification_checksum, entry.checksum_mismatch, entry.retry_count) == (blob.sha256, False, 0)
    assert entry.last_synced_at <= entry.verified_at
    assert secondary.file_of(blob).read_bytes() == built_in.encode()


@pytest.mark.long
def test_both_sites_report_exact_counts(pair, primary, secondary, type):
    files = {f"small/{n}": f"{type} {n}".encode() for n in range(2 * BATCH_COUNT + 1)}
    files |= {"empty": b"", "edge": os.urandom(SMALL_BLOB), "large": os.urandom(3 * SMALL_BLOB + 1)}
    count, size = len(files), sum(map(len, files.values()))
    downloaded = secondary.client.wait_until_verified(60).downloaded_bytes
    primary.client.put_archive(type, archive_of(files))
    pair.settle()

    here, there = primary.counts(type), secondary.counts(type)
    assert here.items() >= {"count": count, "bytes": size, "checksummed_count": count}.items()
    assert (here["checksum_pending_count"], here["checksum_failed_count"]) == (0, 0)
    assert there.pop("oldest_verified_at")
    assert there == {
        **dict.fromkeys(["count", "synced_count", "verified_count"], count),
        **dict.fromkeys(["excluded_count", "pending_count", "started_count"], 0),
        **dict.fromkeys(["failed_count", "verification_failed_count", "rechecking_count"], 0),
        **dict.fromkeys(["synced_percentage", "verified_percentage"], 100),
        "bytes": size,
    }
    status = secondary.client.status()
    assert (status.healthy, status.in_sync, status.lag_seconds, status.pending_bytes) == (True, True, 0, 0)
    assert (status.downloaded_bytes, status.position) == (downloaded + size, primary.client.status().position)
    assert primary.status()["secondaries"][0]["types"][type] == secondary.counts(type)
    assert secondary.client.get(type, "large", local=True) == files["large"]
    assert len(list(secondary.client.registry(type, state="synced"))) == count
    assert list(secondary.client.registry(type, state="failed")) == []


def test_overwrites_and_deletes_arrive_and_remove_no_bytes(pair, primary, secondary, type):
    old = [primary.client.put(type, key, b"old") for key in ("replaced", "deleted")]
    pair.settle()
    primary.client.put(type, "replaced", b"new")
    primary.client.delete(type, "deleted")
    pair.settle()
    assert secondary.client.get(type, "replaced", local=True) == b"new"
    assert problem_of(secondary.http.get(f"blobs/{type}/deleted")) == (404, "not_found")
    assert secondary.counts(type)["count"] == len(pair.assert_same_blobs(type)) == 1
    assert [secondary.file_of(blob).read_bytes() for blob in old] == [b"old", b"old"]


def test_a_types_switch_takes_effect_at_once(pair, primary, secondary, type):
    primary.client.put(type, "before", b"1")
    pair.settle()
    primary.client.put_type(type, replication_enabled=False)
    during = primary.client.put(type, "during", b"2")
    pair.settle()
    assert (secondary.counts(type)["count"], secondary.counts(type)["excluded_count"]) == (0, 2)
    assert secondary.files_of(during) == []
    assert secondary.client.get(type, "before", local=True) == b"1"
    assert problem_of(secondary.http.get(f"blobs/{type}/during?local=true")) == (503, "blob_unavailable")
    relayed = secondary.http.get(f"blobs/{type}/during")
    assert (relayed.content, relayed.headers["geoblob-site"]) == (b"2", "primary")

    primary.client.put_type(type, replication_enabled=True)
    pair.settle()
    assert (secondary.counts(type)["verified_count"], secondary.counts(type)["excluded_count"]) == (2, 0)


@pytest.mark.long
def test_waiting_ends_under_constant_writes(primary, secondary, type):
    enough = threading.Event()

    def write():
        for n in range(20_000):
            if enough.is_set():
                return True
            primary.client.put(type, f"noise/{n}", b"%d" % n)
        return False

    with ThreadPoolExecutor(1) as thread:
        writer = thread.submit(write)
        try:
            for site in (primary, secondary):
                primary.client.put(type, site.role, os.urandom(2 * SMALL_BLOB))
                site.client.wait_until_verified(60)
                assert secondary.client.registry_entry(type, site.role).verified_at
        finally:
            enough.set()
        assert writer.result()


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("PUT", "blobs/upload/k"),
        ("DELETE", "blobs/upload/k"),
        ("POST", "blobs/upload"),
        ("POST", "trash"),
        ("PUT", "types/new"),
        ("POST", "sites"),
    ],
)
def test_a_write_to_a_secondary_names_the_primary(primary, secondary, method, path):
    response = secondary.http.request(method, path, content=b"{}")
    assert problem_of(response) == (409, "not_primary")
    assert primary.url in response.json()["detail"]


@on_both_stores
def test_the_secondary_serves_on_without_the_primary_and_catches_up(sites, tmp_path):
    primary, secondary = pair = sites.pair()
    files = {"a": b"1", "dir/b": b"", "large": os.urandom(SMALL_BLOB + 1)}
    primary.client.put_archive("upload", archive_of(files))
    pair.settle()
    primary.stop()
    secondary.stop()
    secondary.start(primary_url=None)  # it is remembered

    assert secondary.http.get(f"{secondary.url}/readyz").status_code == 200
    pulled = secondary.run("pull", "upload", tmp_path / "out", "--local", "--token", primary.token)
    assert (pulled.returncode, tree(tmp_path / "out")) == (0, files)
    status = secondary.client.status()
    assert (status.in_sync, secondary.problems()) == (False, {"primary_unreachable"})
    assert (status.types["upload"].verified_count, status.types["upload"].failed_count) == (3, 0)
    eventually(lambda: secondary.client.status().lag_seconds > status.lag_seconds > 0)
    with pytest.raises(GeoblobError, match="not everything is verified at secondary"):
        secondary.client.wait_until_verified(0.1)

    primary.start().client.put("upload", "later", b"2")
    pair.settle()
    eventually(lambda: secondary.client.status().healthy)
    assert len(pair.assert_same_blobs()) == 4


def test_a_secondary_is_ready_before_first_contact_and_a_silent_one_is_unhealthy(sites):
    primary, secondary = pair = sites.unstarted_pair()
    assert secondary.start().http.get(f"{secondary.url}/readyz").status_code == 200
    assert secondary.problems() == {"primary_unreachable"}
    primary.start()
    pair.settle()
    eventually(lambda: primary.status()["secondaries"][0]["healthy"])

    secondary.stop()
    primary.sql("UPDATE sites SET last_contact_at = now() - interval '1 minute'")
    [report] = primary.client.status().secondaries
    assert (report.healthy, report.in_sync, report.problems[0].code) == (False, False, "silent")
    assert report.lag_seconds >= 60
    assert primary.run("status").returncode == 1
