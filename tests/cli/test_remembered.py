"""What a site's folder keeps from its last start."""

import json

from tests.support.machine import tree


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
