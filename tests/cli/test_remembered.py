"""What a site's folder keeps from its last start."""

import json
import shutil

import pytest

from geoblob.host import remembered
from shared.tokens import new_token
from tests.support.machine import assert_one_line_error, tree
from tests.support.waiting import eventually


@pytest.mark.long
def test_the_sites_token_and_store_need_not_be_given_again(sites, tmp_path):
    primary, secondary = pair = sites.unstarted_pair()
    primary.start()
    secondary.start(storage=tmp_path / "other disk")
    primary.client.put("upload", "first", b"1")
    pair.settle()
    secondary.stop()
    assert (secondary.dir / "site-token").stat().st_mode & 0o077 == 0
    assert not (primary.dir / "site-token").exists()

    secondary.settings |= {"site_token": None, "storage": None, "primary_url": None}
    findings = json.loads(secondary.run_here("check", "--json").stdout)
    assert {"store", "token"} <= {finding["check"] for finding in findings if finding["ok"]}
    assert secondary.run_here("export", tmp_path / "export").returncode == 0
    assert tree(tmp_path / "export/upload") == {"first": b"1"}

    secondary.start()
    primary.client.put("upload", "second", b"2")
    pair.settle()
    assert secondary.contents() == {"first": b"1", "second": b"2"}
    assert not (secondary.dir / "blobs").exists()


def test_a_store_that_kept_the_site_from_starting_is_not_remembered(sites, tmp_path):
    (tmp_path / "a file").touch()
    site = sites.new("primary", storage=tmp_path / "a file/blobs")
    assert site.launch().process.wait(60) != 0
    site.start(storage=None).client.put("upload", "key", b"content")
    assert (site.dir / "blobs").exists()


@pytest.mark.long
def test_a_mistyped_store_or_token_does_not_replace_the_one_that_worked(sites, tmp_path):
    primary, secondary = pair = sites.unstarted_pair()
    primary.start()
    secondary.start(storage=tmp_path / "disk")
    pair.settle()
    secondary.stop()
    secondary.start(storage=tmp_path / "dsik", site_token=new_token())
    eventually(lambda: secondary.problems() == {"store_missing", "site_token_refused"})
    secondary.stop()

    secondary.start(storage=None, site_token=None)
    primary.client.put("upload", "key", b"content")
    pair.settle()
    secondary.stop()
    secondary.start(site_token=(rotated := primary.client.rotate_site_token("secondary").token))
    eventually(lambda: (secondary.dir / "site-token").read_text().strip() == rotated)


def test_a_copy_of_the_sites_folder_does_not_reach_its_store(sites, tmp_path):
    site = sites.new("primary", storage=tmp_path / "disk").start()
    eventually((site.dir / "storage").exists)
    site.stop()
    site.settings |= {"storage": None, "dir": shutil.copytree(site.dir, tmp_path / "drill")}
    assert_one_line_error(site.run_here("serve"), "was copied or moved from", status=2)


def test_a_power_cut_cannot_undo_the_rename_of_what_is_remembered(tmp_path, monkeypatch):
    file, synced = tmp_path / "storage", []
    monkeypatch.setattr(remembered, "sync_path", lambda path: synced.append((path == tmp_path, file.exists())))
    remembered._keep(file, "place")
    assert synced == [(False, False), (True, True)]
