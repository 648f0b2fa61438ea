import itertools
import json
import os

import pytest

from geoblob import Client, GeoblobError, Progress
from shared.wire.replication import SMALL_BLOB
from tests.support.damage import flip_a_byte
from tests.support.machine import assert_one_line_error, tree, write_tree
from tests.support.sites import archive_of


def test_only_checksum_sees_a_change_that_keeps_size_and_time(primary, type, tmp_path):
    write_tree(tmp_path, {"rotten": b"abc", "touched": b"def"})
    primary.client.push(tmp_path, type)
    flip_a_byte(tmp_path / "rotten")
    assert primary.client.push(tmp_path, type).unchanged == 2

    os.utime(tmp_path / "touched", (0, 0))
    assert primary.run("push", tmp_path, type, "--checksum").stdout == "Pushed 1 file (3 B), 1 unchanged.\n"
    assert primary.contents(type) == tree(tmp_path)


def test_the_inventory_pages_through_what_the_listing_has(primary, type, tmp_path):
    write_tree(tmp_path, {"a/old": b"1", 'a/"quoted" é': b"22", "ab": b""})
    os.utime(tmp_path / "a/old", ns=(0, -1_500_000_000))
    primary.client.push(tmp_path, type)
    timeless = primary.client.put(type, "a/timeless", b"333")
    items, cursor = [], ""
    while cursor is not None:
        page = primary.http.get(f"inventory/{type}", params={"prefix": "a", "limit": 1, "cursor": cursor}).json()
        items, cursor = items + page["items"], page["next_cursor"]
    assert [item[:2] for item in items] == [['a/"quoted" é', 2], ["a/old", 1], ["a/timeless", 3]]
    assert (items[1][2], items[2][2:]) == (-1_500_000, [None, timeless.sha256, True])


def test_delete_mirrors_the_folder_and_spares_the_excluded_and_the_neighbours(primary, type, tmp_path):
    before = ["in", "in-law", "in/a", "in/gone", "in/logs/old.log", "in/z/gone", "other"]
    primary.client.put_archive(type, archive_of(dict.fromkeys(before, b"old")))
    write_tree(tmp_path, {"a": b"new", "logs/new.log": b""})
    push = ("push", f"{tmp_path}/", f"{type}/in/", "--delete", "--exclude", "logs/")

    assert primary.run(*push, "--dry-run").stdout.splitlines() == [
        f"upload  {type}/in/a",
        f"delete  {type}/in/gone",
        f"delete  {type}/in/z/gone",
        "Would push 1 file (3 B), 2 to delete.",
    ]
    assert primary.contents(type) == dict.fromkeys(before, b"old")

    assert primary.run(*push, "--max-delete", "2").stdout == "Pushed 1 file (3 B), 2 deleted.\n"
    assert primary.live_keys(type) == ["in", "in-law", "in/a", "in/logs/old.log", "other"]
    assert primary.client.restore(type, key="in/gone").count == 1


def test_each_guard_of_delete_keeps_every_blob(primary, type, tmp_path):
    primary.client.put_archive(type, archive_of(dict.fromkeys(["x", "y"], b"")))
    (tmp_path / "only folders").mkdir()
    assert_one_line_error(primary.run("push", tmp_path, type, "--delete"), "no file", "mounted")
    assert_one_line_error(primary.run("push", tmp_path / "absent", type, "--delete"), "No such file")

    write_tree(tmp_path, {"new": b""})
    assert_one_line_error(primary.run("push", tmp_path / "new", type, "--delete"), "needs a folder", status=2)
    assert_one_line_error(primary.run("push", tmp_path, type, "--max-delete", "1"), "--delete", status=2)
    assert_one_line_error(primary.run("push", tmp_path, type, "--delete", "--max-delete", "1"), "2 blobs", "max-delete")

    (tmp_path / "link").symlink_to("new")
    after_an_error = primary.run("push", tmp_path, type, "--delete")
    assert (after_an_error.returncode, "Nothing deleted" in after_an_error.stderr) == (1, True)
    assert primary.live_keys(type) == ["new", "x", "y"]


@pytest.mark.parametrize("size", [0, 10, SMALL_BLOB + 2**20 + 1])
def test_a_dash_is_standard_input_and_output(primary, type, tmp_path, size):
    (tmp_path / "input").write_bytes(content := os.urandom(size))
    assert primary.run("push", "-", f"{type}/dump.sql", "--wait", "1", input=tmp_path / "input").returncode == 0
    pulled = primary.run("pull", f"{type}/dump.sql", "-")
    assert (pulled.returncode, os.fsencode(pulled.stdout) == content, pulled.stderr) == (0, True, "")


def test_a_wait_that_times_out_still_lists_what_was_left_out(sites, tmp_path):
    primary, source = sites.new("primary").start(), write_tree(tmp_path / "source", {"file": b""})
    primary.client.add_site("absent")
    (source / "link").symlink_to("file")
    result = primary.run("push", source, "upload", "--wait", "1", "--timeout", "0s")
    assert (result.returncode, result.stdout) == (1, "Pushed 1 file (0 B), 1 not copied.\n")
    assert [line.partition(":")[0] for line in result.stderr.splitlines()] == ["Not copied", "Error"]


def test_a_dash_needs_a_whole_name(primary, type):
    assert_one_line_error(primary.run("push", "-", type), "whole name", status=2)
    assert_one_line_error(primary.run("pull", f"{type}/folder/", "-"), "whole name", status=2)
    assert_one_line_error(primary.run("pull", f"{type}/absent", "-"), "no blob")


def test_a_second_pull_fetches_only_what_is_not_right(primary, type, tmp_path):
    primary.client.put_archive(type, archive_of(files := {"kept": b"1", "rotten": b"2", "removed": b"3"}))
    primary.client.pull(type, "", tmp_path)
    flip_a_byte(tmp_path / "rotten")
    (tmp_path / "removed").unlink()
    (tmp_path / "rotten").chmod(0o600)
    report = json.loads(primary.run("pull", type, tmp_path, "--json").stdout)
    assert (tmp_path / "rotten").stat().st_mode & 0o777 == 0o600
    assert (report["copied"], report["unchanged"], tree(tmp_path)) == (2, 1, files)


class Interrupter(Progress):
    so_far = 0

    def moved(self, size):
        self.so_far += size
        if self.so_far > 3 * 2**20:
            raise InterruptedPull


class InterruptedPull(BaseException):
    pass


@pytest.mark.parametrize("replaced_meanwhile", [False, True])
def test_an_interrupted_pull_goes_on_where_it_stopped(primary, type, proxy, tmp_path, replaced_meanwhile):
    primary.client.put(type, "large", content := os.urandom(6 * 2**20))
    write_tree(tmp_path, {"large": b"the old version"})
    with pytest.raises(InterruptedPull):
        primary.client.pull(type, "", tmp_path, progress=Interrupter())
    assert (tmp_path / "large").read_bytes() == b"the old version"
    [left] = [path.stat().st_size for path in tmp_path.glob(".geoblob-*")]
    if replaced_meanwhile:
        primary.client.put(type, "large", content := os.urandom(6 * 2**20))

    asked = []
    proxy.rule = lambda exchange: asked.append(exchange.request_headers.get("range"))
    with Client(proxy.aim_at(primary.url), primary.token) as client:
        assert client.pull(type, "", tmp_path).failures == []
    assert asked[1:] == [f"bytes={left}-", *[None] * replaced_meanwhile]
    assert tree(tmp_path) == {"large": content}


def test_push_and_pull_outlast_a_proxy_that_fails_every_other_request(primary, type, proxy, tmp_path):
    files = {"small": b"1", "large": os.urandom(SMALL_BLOB + 1)}
    primary.client.put(type, "gone", b"")
    turns = itertools.cycle([502, None, "cut", None])

    def spoil(exchange):
        if (turn := next(turns)) == "cut":
            body = b"".join(exchange.body)
            exchange.body = [body[: len(body) // 2]]
        elif turn:
            exchange.status, exchange.headers, exchange.body = turn, {"content-length": "0"}, []

    proxy.rule = spoil
    with Client(proxy.aim_at(primary.url), primary.token) as client:
        pushed = client.push(write_tree(tmp_path / "source", files), type, delete=True)
        pulled = client.pull(type, "", tmp_path / "copy")
        assert (pushed.copied, pushed.failures, pulled.failures, tree(tmp_path / "copy")) == (2, [], [], files)


def test_a_push_outlasts_a_restart_of_the_primary_but_not_a_refusal(sites, tmp_path):
    primary = sites.new("primary").start()

    class Restarter(Progress):
        def found(self, size):
            primary.kill()

        def retrying(self, error):
            if not errors:
                primary.launch()
            errors.append(error.code)

    source, errors = write_tree(tmp_path / "source", {"file": b"1"}), []
    assert primary.client.push(source, "upload", progress=Restarter()).copied == 1
    assert errors
    errors.clear()
    with pytest.raises(GeoblobError, match="no type"):
        primary.client.push(source, "absent", progress=Restarter())
    assert errors == []
