import errno
import os
import time
from functools import partial

import httpx
import pytest

from shared.store.folder.store import FolderStore
from shared.wire.replication import SMALL_BLOB
from tests.support.buckets import on_both_stores
from tests.support.damage import flip_a_byte
from tests.support.machine import write_tree
from tests.support.proxy import Hold
from tests.support.sites import archive_of, problem_of
from tests.support.waiting import eventually

DAMAGE = {
    "changed": flip_a_byte,
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:3]),
    "removed": lambda path: path.unlink(),
}


def is_intact(site, blob, content):
    return [path.read_bytes() for path in site.files_of(blob)] == [content]


@on_both_stores
def test_damage_on_the_primary_is_reported_and_repaired_from_the_secondary(sites):
    primary, secondary = pair = sites.pair(reverify_every="2s")
    contents = {"flipped": b"flipped", "removed": b"removed", "large": os.urandom(SMALL_BLOB + 1)}
    blobs = {key: primary.client.put("upload", key, content) for key, content in contents.items()}
    pair.settle()
    secondary.stop()
    flip_a_byte(primary.file_of(blobs["flipped"]))
    flip_a_byte(primary.file_of(blobs["large"]))
    primary.file_of(blobs["removed"]).unlink()

    eventually(lambda: primary.counts()["checksum_failed_count"] == 3)
    assert primary.problems() == {"checksum_mismatch", "file_missing"}
    assert list(primary.client.blobs("upload")) == sorted(blobs.values(), key=lambda blob: blob.key)
    groups = {group.code: {blob.key for blob in group.blobs} for group in primary.client.failures().items}
    assert groups == {"checksum_mismatch": {"flipped", "large"}, "file_missing": {"removed"}}
    assert problem_of(primary.http.get("blobs/upload/flipped")) == (503, "blob_unavailable")
    assert primary.http.get("checksums/upload?format=sha256sum").text == ""

    secondary.start()
    eventually(lambda: primary.counts()["checksummed_count"] == 3 and not primary.problems())
    assert all(is_intact(site, blobs[key], contents[key]) for site in pair for key in blobs)


@pytest.mark.long
@on_both_stores
def test_a_damaged_download_never_completes_and_starts_the_repair(sites):
    pair = sites.pair()
    contents = {"small": b"small", "long": os.urandom(3 * 2**20)}
    blobs = [pair.primary.client.put("upload", key, content) for key, content in contents.items()]
    for site in pair:
        pair.settle()
        for blob in blobs:
            flip_a_byte(site.file_of(blob))

        assert problem_of(site.http.get("blobs/upload/small?local=true")) == (503, "blob_unavailable")
        with pytest.raises(httpx.RemoteProtocolError):
            site.http.get("blobs/upload/long?local=true")

        eventually(lambda site=site: all(is_intact(site, blob, contents[blob.key]) for blob in blobs))


@pytest.mark.long
@on_both_stores
def test_damage_on_a_secondary_is_recorded_and_downloaded_again(sites, proxy):
    primary, secondary = pair = sites.pair(through=proxy, reverify_every="2s")
    blobs = {key: primary.client.put("upload", key, key.encode()) for key in DAMAGE}
    pair.settle()
    proxy.rule = hold = Hold()
    for key, damage in DAMAGE.items():
        damage(secondary.file_of(blobs[key]))

    eventually(lambda: secondary.counts()["verification_failed_count"] == 3)
    changed, removed = (secondary.client.registry_entry("upload", key) for key in ("changed", "removed"))
    assert (changed.checksum_mismatch, changed.verification_checksum_mismatched) == (True, blobs["changed"].sha256)
    assert changed.verification_checksum not in (None, changed.sha256)
    assert (removed.checksum_mismatch, removed.last_sync_failure.partition(":")[0]) == (False, "file_missing")
    assert not secondary.client.status().in_sync

    hold.released.set()
    pair.settle()
    assert all(is_intact(secondary, blob, key.encode()) for key, blob in blobs.items())
    assert not secondary.client.registry_entry("upload", "changed").checksum_mismatch
    assert secondary.client.status().healthy


def fail_reads(switch):
    open_file = FolderStore._open

    def open_or_fail(self, name):
        if switch.exists():
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return open_file(self, name)

    FolderStore._open = open_or_fail


@pytest.mark.long
def test_a_read_error_has_the_copy_replaced_only_the_third_time(sites, tmp_path):
    primary, secondary = pair = sites.unstarted_pair()
    secondary.sabotage = partial(fail_reads, switch := tmp_path / "switch")
    secondary.launch()
    primary.start().client.put("upload", "key", b"content")
    secondary.await_serving()
    pair.settle()
    first = secondary.client.registry_entry("upload", "key")

    switch.touch()
    secondary.client.reverify()

    def replaced():
        entry = secondary.client.registry_entry("upload", "key")
        untouched = (entry.state, entry.last_synced_at) == ("synced", first.last_synced_at)
        return not untouched and entry

    assert eventually(replaced).verification_retry_count >= 3
    switch.unlink()
    pair.settle()
    assert secondary.client.status().healthy


@pytest.mark.long
@on_both_stores
def test_a_blob_that_is_lost_before_any_secondary_has_it(sites, tmp_path):
    primary, secondary = pair = sites.unstarted_pair()
    source = write_tree(tmp_path / "source", {"lost": b"lost", "garbled": b"garbled"})
    primary.start().client.push(source, "upload")
    primary.client.wait_until_verified(30, secondaries=[])
    garbled, lost = primary.client.blobs("upload")
    flip_a_byte(primary.file_of(garbled))
    primary.file_of(lost).unlink()
    secondary.start()

    eventually(
        lambda: [(group.code, group.count) for group in secondary.client.failures().items] == [("lost_on_primary", 2)]
    )
    assert secondary.blob_files() == []
    assert secondary.sql("SELECT bool_and(retry_at > now() + interval '5 s') FROM blob_registry") == [(True,)]
    status = secondary.client.status()
    assert (status.healthy, status.in_sync, status.lag_seconds) == (False, False, 0)
    assert primary.problems() == {"checksum_mismatch", "file_missing"}
    shown = primary.run("failures")
    assert shown.returncode == 1
    assert "upload/lost: the file is not in the store" in shown.stdout
    assert secondary.run("status", "--wait", "--timeout", "3.5s").stderr.count("lost_on_primary") == 1

    secondary.sql("UPDATE blob_states SET retry_at = now() + interval '1 hour'")
    assert primary.client.push(source, "upload").copied == 2
    pair.settle()
    assert pair.assert_same_blobs() == [garbled, lost]
    assert (primary.problems(), secondary.problems()) == (set(), set())


@pytest.mark.long
def test_a_thousand_lasting_failures_hold_up_no_good_blob_and_thin_out(sites):
    primary, secondary = pair = sites.unstarted_pair()
    primary.start().client.put_archive("upload", archive_of({f"lost/{n}": b"%d" % n for n in range(1000)}))
    for path in primary.blob_files():
        path.unlink()
    secondary.start()
    eventually(lambda: secondary.status()["types"].get("upload", {}).get("failed_count") == 1000)

    primary.client.put_archive("upload", archive_of({f"good/{n}": b"no twin %d" % n for n in range(10)}))
    eventually(lambda: secondary.counts()["verified_count"] == 10)

    def least_delay_after_a_retry():
        [(tries,)] = secondary.sql("SELECT max(retry_count) FROM blob_registry")
        [(start,)] = secondary.sql("UPDATE blob_states SET retry_at = now() WHERE verified_at IS NULL RETURNING now()")[
            :1
        ]
        eventually(
            lambda: secondary.sql("SELECT min(retry_count) FROM blob_registry WHERE key LIKE 'lost/%'")[0][0] > tries
        )
        return secondary.sql("SELECT min(retry_at) FROM blob_registry")[0][0] - start

    delays = [least_delay_after_a_retry().total_seconds() for _ in range(3)]
    assert [delay >= least for delay, least in zip(delays, (24, 48, 96), strict=True)] == [True] * 3
    assert pair.secondary.counts()["failed_count"] == 1000


@pytest.mark.long
def test_repairs_of_a_primary_that_cannot_read_thin_out(sites, proxy, tmp_path):
    primary, secondary = pair = sites.unstarted_pair(through=proxy)
    primary.sabotage = partial(fail_reads, switch := tmp_path / "switch")
    secondary.launch()
    primary.start().client.put("upload", "key", b"content")
    secondary.await_serving()
    pair.settle()

    repairs = []
    proxy.before = lambda path: path.endswith("/repairs") and repairs.append(time.monotonic())
    switch.touch()
    primary.client.reverify()
    eventually(lambda: len(repairs) >= 3)
    assert (repairs[1] - repairs[0] >= 1, repairs[2] - repairs[1] >= 2) == (True, True)
