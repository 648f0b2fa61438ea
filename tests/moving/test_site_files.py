"""A site's secrets, database and store are never taken for the user's files."""

import json
import os

import pytest

from tests.support.machine import GEOBLOB, assert_one_line_error, geoblob, tree, write_tree
from tests.support.up import running_up

TOKEN = b"geoblob_" + b"0" * 48 + b"\n"
SITE = {"admin-token": TOKEN, "postgres/base/1": b"rows", "blobs/tmp/1": b"bytes", "role": b"primary 1\n"}
STORE = {"geoblob-store.json": b'{"format":1,"site_id":"x"}', "019b/5a3/019b5a3c": b"bytes"}


def within(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


@pytest.fixture
def home(tmp_path):
    return write_tree(tmp_path / "home", {"mine": b"1", "site/mine": b"2"} | within("site", SITE) | within("s", STORE))


@pytest.mark.long
def test_push_and_adopt_do_not_take_in_a_real_site(sites, tmp_path):
    site = sites.new("primary", database_url=None, admin_token=None, storage=tmp_path / "store").start()
    site.token = (site.dir / "admin-token").read_text().strip()
    write_tree(tmp_path, {"mine": b"1"})
    for result in (site.run("push", tmp_path, "upload"), site.run_here("adopt", tmp_path, "lfs_object", "--move")):
        assert (result.returncode, result.stdout.partition(" ")[2]) == (0, "1 file (1 B).\n")
        assert [line.split(": ")[:2] for line in result.stderr.splitlines()] == [
            ["Left out", str(folder)] for folder in (site.dir, site.store)
        ]
    assert [blob["key"] for blob in json.loads(site.run("ls", "--json").stdout)] == ["mine", "mine"]


@pytest.mark.long
def test_up_does_not_push_its_own_pair(tmp_path):
    source = write_tree(tmp_path / "source", {"mine": b"1"})
    kubernetes = {"GEOBLOB_PRIMARY_PORT": "tcp://127.0.0.1:8470"}
    with running_up([GEOBLOB, "up", "--dir", source / "pair", "--push", source], tmp_path / "out", kubernetes) as up:
        assert ("Pushed 1 file (1 B)." in up.text, up.text.count("Left out")) == (True, 2)


def test_up_ignores_the_ports_that_kubernetes_sets(tmp_path):
    ports = dict.fromkeys(("GEOBLOB_PRIMARY_PORT", "GEOBLOB_SECONDARY_PORT"), "tcp://127.0.0.1:8470")
    assert_one_line_error(geoblob("up", "--push", tmp_path / "absent", env=ports), "no folder")


def test_a_site_that_is_left_out_neither_stops_delete_nor_widens_it(primary, type, home, tmp_path):
    for key in ("gone", "site/gone", "site/postgres/old", "site/admin-token"):
        primary.client.put(type, f"in/{key}", b"old")
    (tmp_path / "link").symlink_to(home)
    report = primary.client.push(tmp_path / "link", type, "in", delete=True)
    assert (report.failures, report.deleted, len(report.left_out)) == ([], 2, 2)
    assert primary.contents(type) == within(
        "in", {"mine": b"1", "site/mine": b"2", "site/postgres/old": b"old", "site/admin-token": b"old"}
    )


@pytest.mark.parametrize("name", ["site/admin-token", "site/postgres/base", "s", "s/019b/5a3/019b5a3c"])
def test_a_sites_own_file_is_refused_as_the_source(primary, type, home, tmp_path, name):
    (link := tmp_path / "link").symlink_to(home / name)
    assert_one_line_error(primary.run("push", link, type), "overlaps", status=2)
    assert_one_line_error(primary.run_here("adopt", home / name, type, "--move"), "overlaps", status=2)


def test_files_that_only_have_the_names_of_a_sites_are_pushed(primary, type, tmp_path):
    files = dict.fromkeys(("role", "url", "admin-token", "postgres/dump", "geoblob-store.json"), b"primary colours")
    assert primary.client.push(write_tree(tmp_path, files), type).left_out == []
    assert primary.contents(type) == files


def test_a_copied_token_is_left_out_and_takes_no_folder_of_the_users_with_it(primary, type, tmp_path):
    mine = {"storage/photo": b"1", "url": b"2"}
    assert primary.client.push(write_tree(tmp_path, mine | {"admin-token": TOKEN}), type).left_out == [str(tmp_path)]
    assert primary.contents(type) == mine


def test_pull_deletes_nothing_of_a_site(primary, type, home):
    primary.client.put(type, "new", b"3")
    (home / "site/postgres/empty").mkdir()
    assert_one_line_error(primary.run("pull", type, home / "s", "--delete"), "overlaps", status=2)
    assert primary.client.pull(type, "", home, delete=True).deleted == 2
    assert tree(home) == {"new": b"3"} | within("site", SITE) | within("s", STORE)
    assert os.path.isdir(home / "site/postgres/empty")
