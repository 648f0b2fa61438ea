import errno
import os
import shutil
from functools import partial

import pytest

from shared.store.folder.store import FolderStore
from shared.wire.replication import SMALL_BLOB
from tests.support.damage import fail_writes
from tests.support.machine import assert_one_line_error, free_port, geoblob
from tests.support.postgres import sql
from tests.support.sites import archive_of, problem_of, start_all
from tests.support.waiting import eventually


def pair_with_failing_writes(sites, tmp_path, *error):
    pair = sites.unstarted_pair()
    for site in pair:
        site.sabotage = partial(fail_writes, tmp_path / site.role, *error)
    start_all(*pair)
    pair.settle()
    return pair


@pytest.mark.long
def test_the_store_fails_with_a_huge_message_full_of_nul_bytes(sites, tmp_path):
    primary, secondary = pair = pair_with_failing_writes(sites, tmp_path, errno.EIO, "bad\0sector\n" * 10_000)
    (tmp_path / "secondary").touch()
    primary.client.put("upload", "key", b"content")

    [group] = eventually(lambda: secondary.client.failures().items)
    reason = group.blobs[0].failure
    assert reason.startswith(r"write_failed: bad\x00sector\nbad")
    assert len(reason) <= 255
    assert reason.isprintable()

    (tmp_path / "primary").touch()
    refused = primary.http.put("blobs/upload/other", content=b"x")
    assert (problem_of(refused), len(refused.text) < 1000) == ((503, "store_unavailable"), True)

    (tmp_path / "secondary").unlink()
    pair.settle()
    assert secondary.client.status().healthy


def test_a_disk_fills_at_either_site(sites, tmp_path):
    primary, secondary = pair = pair_with_failing_writes(sites, tmp_path)
    (tmp_path / "primary").touch()
    assert problem_of(primary.http.put("blobs/upload/key", content=b"x")) == (507, "store_full")
    assert problem_of(primary.http.post("blobs/upload", content=archive_of({"a": b"x"}))) == (507, "store_full")
    assert (primary.blob_files(), primary.temporary_files()) == ([], [])

    (tmp_path / "primary").rename(tmp_path / "secondary")
    primary.client.put("upload", "key", b"x")
    eventually(lambda: secondary.problems() == {"store_full"})
    assert (secondary.blob_files(), secondary.counts()["failed_count"]) == ([], 0)

    (tmp_path / "secondary").unlink()
    pair.settle()
    eventually(lambda: secondary.client.status().healthy)


@pytest.mark.long
def test_a_store_is_swapped_for_an_empty_folder(sites, tmp_path):
    primary, secondary = pair = sites.pair(reverify_every="2s", trash_retention="0s")
    files = {str(n): b"%d" % n for n in range(20)} | {"large": bytes(SMALL_BLOB + 1)}
    primary.client.put_archive("upload", archive_of(files))

    for site, other in ((primary, secondary), (secondary, primary)):
        pair.settle()
        site.store.rename(tmp_path / f"{site.role}-unmounted")
        site.store.mkdir()
        eventually(lambda site=site: site.problems() == {"store_missing"})
        site.stop()
        site.start()
        eventually(lambda site=site: "store_missing" in site.problems())
        assert "geoblob accept-store" in site.run("status").stdout
        assert site.http.get(f"{site.url}/readyz").status_code == 503
        assert problem_of(site.http.get("blobs/upload/1?local=true")) == (503, "store_missing")
        if site is primary:
            assert problem_of(primary.http.put("blobs/upload/new", content=b"x")) == (503, "store_missing")
        else:
            files["new"] = b"x"
            primary.client.put("upload", "new", b"x")
            eventually(lambda: secondary.counts()["count"] == len(files))
        assert list(site.store.iterdir()) == []
        assert site.client.failures().items == []
        assert len(other.blob_files()) == len(files)
        assert_one_line_error(other.run("accept-store"), "not missing")

        assert site.run("accept-store").returncode == 0
        site.client.wait_until_verified(60)
        assert {blob.key: site.file_of(blob).read_bytes() for blob in site.client.blobs("upload")} == files
        eventually(lambda site=site: not site.problems())


@pytest.mark.long
def test_a_store_that_comes_back_needs_no_command_and_an_old_or_foreign_one_is_noticed(sites, tmp_path):
    primary, secondary = pair = sites.pair()
    snapshot = shutil.copytree(secondary.store, tmp_path / "snapshot")
    blob = primary.client.put("upload", "key", b"content")
    pair.settle()

    secondary.store.rename(tmp_path / "unmounted")
    secondary.store.symlink_to(primary.store)
    eventually(lambda: secondary.problems() == {"store_foreign"})
    assert problem_of(secondary.http.post("store/accept")) == (503, "store_foreign")
    secondary.store.unlink()
    (tmp_path / "unmounted").rename(secondary.store)
    eventually(lambda: secondary.client.status().healthy)

    secondary.stop()
    shutil.rmtree(secondary.store)
    snapshot.rename(secondary.store)
    secondary.start().client.wait_until_verified(60)
    assert secondary.file_of(blob).read_bytes() == b"content"


def test_a_new_database_refuses_another_sites_store(primary, database_url, tmp_path):
    place = ("--dir", tmp_path, "--port", free_port(), "--database-url", database_url, "--storage", primary.store)
    assert_one_line_error(geoblob("serve", "--role", "primary", *place), "store of another site")


def garble_what_is_written(switch):
    write = os.write
    os.write = lambda descriptor, data: write(
        descriptor, data.replace(b"content", b"garbled") if switch.exists() else data
    )


@pytest.mark.long
@pytest.mark.parametrize("size", [0, SMALL_BLOB])
def test_bytes_that_were_right_in_flight_but_are_stored_wrong_are_never_verified(sites, tmp_path, size):
    primary, secondary = pair = sites.unstarted_pair()
    for site in pair:
        (tmp_path / site.role).touch()
        site.sabotage = partial(garble_what_is_written, tmp_path / site.role)
    start_all(*pair)
    content = b"content" + os.urandom(size)
    assert problem_of(primary.http.put("blobs/upload/key", content=content)) == (503, "store_unavailable")
    (tmp_path / "primary").unlink()
    primary.client.put("upload", "key", content)

    eventually(lambda: secondary.sql("SELECT 1 FROM blob_registry WHERE retry_count > 1"))
    assert (secondary.counts()["verified_count"], secondary.blob_files()) == (0, [])
    (tmp_path / "secondary").unlink()
    pair.settle()
    assert secondary.client.get("upload", "key", local=True) == content


def test_a_file_that_cannot_be_replaced_fails_only_its_own_upload(sites):
    primary = sites.new("primary").start()
    (path := primary.file_of(primary.client.put("upload", "stuck", b"same"))).unlink()
    (path / "in-the-way").mkdir(parents=True)
    refused = primary.http.post("blobs/upload", content=archive_of({"stuck": b"same", "new": b"new"}))
    assert (problem_of(refused), refused.json()["stored"]) == ((503, "store_unavailable"), 1)
    assert [file.read_bytes() for file in primary.blob_files()] == [b"new"]


def overtake_a_checkpoint(switch, database_url):
    """A sabotage: while one checkpoint reads the marker, others raise the number, as they may during a freeze."""
    read_marker = FolderStore.read_marker

    async def read_late(store):
        if switch.exists():
            sql(database_url, "UPDATE site_identity SET checkpoint = 1000000")
            switch.unlink()
        return await read_marker(store)

    FolderStore.read_marker = read_late


@pytest.mark.long
def test_a_checkpoint_that_was_overtaken_does_not_lower_the_number(sites, tmp_path):
    site = sites.new("primary").start()
    site.stop()
    (switch := tmp_path / "switch").touch()
    site.sabotage = partial(overtake_a_checkpoint, switch, site.settings["database_url"])
    site.start()
    assert not switch.exists()
    assert site.sql("SELECT checkpoint >= 1000000 FROM site_identity") == [(True,)]
