import json
import os
import signal
import sys
import tempfile
from functools import partial

import pytest

from shared.files import LocalFile
from shared.wire.files import FileInfo
from shared.wire.replication import SMALL_BLOB
from tests.support.buckets import on_both_stores, on_s3
from tests.support.damage import die_at, flip_a_byte
from tests.support.machine import assert_one_line_error, geoblob, tree, write_tree
from tests.support.sites import archive_of
from tests.support.waiting import eventually

FILES = {"a.txt": b"a", "empty": b"", "deep/er/b": b"bb", "large": os.urandom(SMALL_BLOB + 1)}


def inodes(paths):
    return {path.stat().st_ino for path in paths if path.is_file()}


@pytest.mark.parametrize("flags", [(), ("--link",), ("--move",)], ids=str)
def test_a_folder_becomes_verified_blobs(pair, primary, type, tmp_path, flags):
    source = write_tree(tmp_path, FILES)
    originals = inodes(source.rglob("*"))
    adopted = primary.run_here("adopt", f"{source}/", f"{type}/", *flags)
    assert (adopted.stdout, adopted.stderr) == ("Adopted 4 files (4.0 MiB).\n", "")
    pair.settle()

    assert pair.secondary.contents(type) == FILES
    assert primary.counts(type)["checksummed_count"] == 4
    assert (inodes(map(primary.file_of, primary.client.blobs(type))) == originals) == bool(flags)
    assert tree(source) == ({} if "--move" in flags else FILES)
    if "--move" not in flags:
        assert primary.run_here("adopt", source, type, *flags).stdout == "Adopted 0 files (0 B), 4 unchanged.\n"
        assert primary.client.push(source, type).unchanged == 4


def test_an_edit_of_a_linked_file_is_damage_that_a_secondary_repairs(sites, tmp_path):
    pair, source = sites.pair(), write_tree(tmp_path / "source", {"file": b"first"})
    pair.primary.run_here("adopt", source, "upload", "--link")
    pair.settle()
    flip_a_byte(source / "file")
    pair.primary.client.reverify()
    [blob] = pair.primary.client.blobs("upload")
    eventually(lambda: pair.primary.file_of(blob).read_bytes() == b"first")
    assert tree(source) == {"file": b"firsu"}


@pytest.mark.long
def test_a_move_that_is_killed_at_any_step_loses_no_file_and_resumes(sites, tmp_path):
    primary = sites.new("primary", database_url=None).start()
    primary.stop()
    source = write_tree(tmp_path / "source", FILES)
    for step in (
        partial(die_at, "shared.store.folder.writer.FolderWriter.link", after=True),
        partial(die_at, "primary_service.db.blobs.create", after=True),
        partial(die_at, "geoblob.offline.adopt._remove_sources"),
    ):
        assert primary.run_here("adopt", source, "upload", "--move", sabotage=step).returncode == -signal.SIGKILL
        assert tree(source) == FILES
    left_by_the_kills = set(primary.blob_files())

    assert primary.run_here("adopt", source, "upload", "--move").returncode == 0
    assert (tree(source), primary.start().contents(), set(primary.blob_files())) == ({}, FILES, left_by_the_kills)
    assert list(primary.client.trash("upload")) == []


@on_both_stores
def test_a_seeded_secondary_downloads_only_the_wrong_and_the_missing(sites, tmp_path):
    primary = sites.new("primary").start()
    others = {"rotten": b"right", "short": b"right!", "missing": b"right!!"}
    primary.client.put_archive("upload", archive_of(FILES | others), "in")
    token = primary.client.add_site("seeded", paused=True).token
    secondary = sites.new("secondary", primary_url=primary.url, site_token=token).start()
    unmatched = {"rotten": b"wrong", "short": b"ri", "unknown": b"?"}
    copy = write_tree(tmp_path / "copy", FILES | unmatched)

    report = json.loads(secondary.run_here("adopt", copy, "upload/in", "--json").stdout)
    assert (report["copied"], report["unmatched"], report["failures"]) == (4, 3, [])
    eventually(lambda: secondary.counts()["verified_count"] == 4)
    assert json.loads(secondary.run_here("adopt", copy, "upload/in", "--json").stdout)["unchanged"] == 4
    assert secondary.run_here("adopt", copy, "upload/in", "--move").returncode == 0
    assert tree(copy) == unmatched

    primary.client.control_site("seeded", paused=False)
    primary.client.wait_until_verified(60)
    assert secondary.contents() == primary.contents()
    assert secondary.status()["downloaded_bytes"] == sum(map(len, others.values()))
    assert len(secondary.blob_files()) == 7


@on_s3
def test_a_bucket_takes_a_move_but_no_link(sites, tmp_path):
    primary, source = sites.new("primary").start(), write_tree(tmp_path / "source", FILES)
    assert_one_line_error(primary.run_here("adopt", source, "upload", "--link"), "Leave out --link")
    assert primary.run_here("adopt", source, "upload", "--move").returncode == 0
    assert (primary.contents(), tree(source)) == (FILES, {})


def test_what_cannot_be_adopted_is_named_and_stays(primary, type, tmp_path):
    source = write_tree(tmp_path / "source", {"good": b"1", "bad\x07name": b"2"})
    (source / "link").symlink_to("bad\x07name")
    assert_one_line_error(primary.run_here("adopt", source, "absent", "--move"), "geoblob types add absent")
    assert_one_line_error(primary.run_here("adopt", source, type, "--move", "--link"), "not both", status=2)
    assert_one_line_error(primary.run_here("adopt", primary.dir, type, "--move"), "overlaps", status=2)
    assert_one_line_error(primary.run_here("adopt", source, type, "--storage", tmp_path / "other"), "--storage")
    assert_one_line_error(geoblob("adopt", source, type, "--dir", tmp_path / "other"), "no site", status=2)

    assert_one_line_error(primary.run_here("adopt", "", type, "--move"), "empty", status=2)

    moved = geoblob("adopt", "~/source", type, "--move", env=primary.environment | {"HOME": str(tmp_path)})
    assert (moved.returncode, sorted(os.listdir(source))) == (1, ["bad\x07name", "link"])
    assert primary.contents(type) == {"good": b"1"}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has leases")
@pytest.mark.parametrize("place", [None, "/dev/shm"], ids=["disk", "tmpfs"])
def test_a_file_that_is_open_for_writing_is_not_moved(primary, type, place):
    with tempfile.TemporaryDirectory(dir=place) as source, open(f"{source}/open.log", "w"):
        assert_one_line_error(primary.run_here("adopt", source, type, "--move"), "open for writing")
        assert (os.listdir(source), primary.live_keys(type)) == (["open.log"], [])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has leases")
def test_a_lease_that_a_remote_file_system_refuses_is_not_taken_for_a_writer(monkeypatch):
    monkeypatch.setattr("shared.files._REMOTE_FILE_SYSTEMS", {b"tmpfs"})
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        assert not LocalFile(file.name, "key", 0, 0, FileInfo(mode=0)).is_being_written()


def test_a_moved_file_shares_no_bytes_with_a_name_that_stays(primary, type, tmp_path):
    source = write_tree(tmp_path / "source", {"file": b"content"})
    os.link(source / "file", tmp_path / "elsewhere")
    assert primary.run_here("adopt", source, type, "--move").returncode == 0
    flip_a_byte(tmp_path / "elsewhere")
    assert primary.contents(type) == {"file": b"content"}


def test_excluded_files_are_neither_adopted_nor_moved(primary, type, tmp_path):
    excluded = {"a.tmp": b"1", "build/x": b"2"}
    source = write_tree(tmp_path, excluded | {"deep/build/x": b"3"})
    result = primary.run_here("adopt", source, f"{type}/in/", "--move", "--exclude", "*.tmp", "--exclude", "/build")
    assert (result.returncode, primary.live_keys(type), tree(source)) == (0, ["in/deep/build/x"], excluded)
