import json
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from geoblob import GeoblobError
from tests.support.machine import assert_one_line_error, tree, write_tree
from tests.support.sites import archive_of, problem_of
from tests.support.waiting import eventually

KEPT = {"sha256", "size", "content_type", "metadata", "modified_at"}


def refusal(action, *arguments, **options):
    with pytest.raises(GeoblobError) as caught:
        action(*arguments, **options)
    return caught.value.code


def test_a_copy_keeps_the_description_and_moves_no_bytes(pair, primary, secondary, type, other):
    time = datetime(2020, 1, 2, tzinfo=UTC)
    content = os.urandom(100_000)
    blob = primary.client.put(type, "a/f", content, content_type="text/x", metadata={"by": "me"}, modified_at=time)
    pair.settle()
    downloaded = secondary.status()["downloaded_bytes"]

    assert primary.client.copy(type, key="a/f", to="b/").blobs[0].to == "b/f"
    assert primary.client.move(type, key="a/f", to_type=other, to="g").bytes == len(content)
    pair.settle()
    assert secondary.status()["downloaded_bytes"] == downloaded
    for site in pair:
        assert (site.contents(type), site.contents(other)) == ({"b/f": content}, {"g": content})
        for copy in (site.client.stat(type, "b/f"), site.client.stat(other, "g")):
            assert copy.model_dump(include=KEPT) == blob.model_dump(include=KEPT)
            assert site.file_of(copy).samefile(site.file_of(blob))
    assert [each.id for each in primary.client.trash(type)] == [blob.id]


@pytest.mark.parametrize(
    ("prefix", "to", "after"),
    [
        ("p/a", "b", {"b": "p/a", "b/x": "p/a/x", "b/y/z": "p/a/y/z"}),
        ("p/a/", "b/", {"p/a": "p/a", "b/x": "p/a/x", "b/y/z": "p/a/y/z"}),
        ("p/a", "", {"a": "p/a", "x": "p/a/x", "y/z": "p/a/y/z"}),
        ("p/a/", "p/ab", {"p/a": "p/a", "p/ab/x": "p/a/x", "p/ab/y/z": "p/a/y/z"}),
    ],
)
def test_where_a_prefix_goes(primary, type, fill, prefix, to, after):
    fill("p/a", "p/a-b", "p/a/x", "p/a/y/z")
    before = primary.contents(type)
    planned = primary.client.move(type, prefix=prefix, to=to, dry_run=True)
    assert primary.contents(type) == before
    assert primary.client.move(type, prefix=prefix, to=to) == planned
    assert primary.contents(type) == {key: was.encode() for key, was in (after | {"p/a-b": "p/a-b"}).items()}


def test_nothing_goes_onto_or_into_itself(primary, type, fill):
    fill("a/x", "a/a/x")
    before = primary.contents(type)
    for names in (
        {"key": "a/x", "to": "a/x"},
        {"key": "a/x", "to": "a/", "to_type": type.replace("_", "-")},
        {"prefix": "a", "to": "a/"},
        {"prefix": "a/", "to": "a/b"},
        {"prefix": "", "to": "b"},
    ):
        assert refusal(primary.client.move, type, **names) == "invalid_request"
    assert primary.contents(type) == before

    up = primary.client.move(type, prefix="a", to="")  # a/a/x would replace a/x before that has gone
    assert [(each.key, each.code) for each in up.failures] == [("a/a/x", "invalid_request")]
    assert primary.contents(type) == {"a/a/x": b"a/a/x", "x": b"a/x"}


def test_bad_requests_change_nothing(primary, secondary, type, fill):
    fill("a/x")
    for body, problem in (
        ({"to": "b"}, (422, "invalid_request")),
        ({"key": "a/x", "prefix": "a", "to": "b"}, (422, "invalid_request")),
        ({"key": "a/x", "to": "../b"}, (422, "invalid_key")),
        ({"key": "", "to": "b"}, (422, "invalid_key")),
        ({"key": "a/x", "to": "b", "to_type": "absent"}, (404, "unknown_type")),
        ({"key": "a", "to": "b"}, (404, "not_found")),
        ({"prefix": "c", "to": "b"}, (404, "not_found")),
    ):
        assert problem_of(primary.http.post("move", json={"type": type, **body})) == problem
    assert problem_of(secondary.http.post("move", json={})) == (409, "not_primary")
    assert [each.code for each in primary.client.move(type, prefix="a", to="b" * 1023).failures] == ["invalid_key"]
    assert primary.live_keys(type) == ["a/x"]


def test_a_token_is_held_to_its_reach_and_scope_at_both_ends(primary, type, other, fill, client_with):
    fill("in/a", "in/b", "out/c")
    writer, creator = (client_with(scope, types=[type], prefix="in") for scope in ("write", "create"))
    for names in (
        {"key": "out/c", "to": "in/c"},
        {"key": "in/a", "to": "inner"},
        {"key": "in/a", "to": ""},
        {"key": "in/a", "to": "in/a", "to_type": other},
        {"prefix": "", "to": "in", "to_type": other, "dry_run": True},
    ):
        assert refusal(writer.move, type, **names) == refusal(writer.copy, type, **names) == "forbidden"
    assert refusal(creator.move, type, key="in/a", to="in/new") == "forbidden"
    assert refusal(creator.copy, type, key="in/a", to="in/b") == "forbidden"
    assert refusal(writer.move, type, key="in/a", to="in/b", overwrite=False) == "key_taken"
    assert [creator.copy(type, key="in/a", to="in/new").count for _ in range(2)] == [1, 1]
    assert primary.contents(type) == {"in/a": b"in/a", "in/b": b"in/b", "in/new": b"in/a", "out/c": b"out/c"}


def test_versions_and_locks_outlast_a_move(primary, type, other):
    for name in (type, other):
        primary.client.change_type(name, versioning=True)
    source, replaced = primary.client.put(type, "a", b"new"), primary.client.put(other, "b", b"old")
    primary.client.lock(type, key="a", legal_hold=True)
    primary.client.change_type(other, retention={"mode": "governance", "seconds": 600})
    assert primary.client.move(type, key="a", to_type=other, to="b").replaced_count == 1
    [kept] = primary.client.versions(type)
    assert (kept.id, kept.state, kept.legal_hold) == (source.id, "version", True)
    assert primary.client.get(other, "b", version=replaced.id) == b"old"
    assert primary.client.stat(other, "b").lock_mode == "governance"


@pytest.mark.long
def test_opposite_moves_of_the_same_bytes_leave_a_blob(sites):
    primary, secondary = sites.pair()
    ways = ({"key": "a", "to": "b"}, {"key": "b", "to": "a"})
    primary.client.put("upload", "a", b"same")
    for way in ways:  # from now on a copy changes neither blob, so each move finds its source as it was
        primary.client.copy("upload", **way)
    secondary.stop()
    with ThreadPoolExecutor(2) as threads:
        moves = [threads.submit(primary.client.move, "upload", **way, wait=1, timeout=60) for way in ways]
        eventually(lambda: primary.sql("SELECT count(*) FROM waits") == [(2,)])
        secondary.start()
    assert [move.exception().code for move in moves if move.exception()] == ["precondition_failed"]
    assert [*primary.contents().values()] == [b"same"]


def test_a_moved_tree_keeps_its_modes_folders_and_hard_links(primary, type, other, tmp_path):
    source = write_tree(tmp_path / "source", {"d/a": b"a"})
    (source / "d/b").hardlink_to(source / "d/a")
    (source / "empty").mkdir(0o711)
    source.chmod(0o750)
    primary.client.push(source, type, archive=True)
    primary.client.move(type, prefix="", to_type=other, to="deep/er")
    primary.client.move(other, prefix="deep/er", to_type=type, to="")
    primary.client.copy(type, prefix="", to_type=other, to="x")
    assert primary.client.push(source, other, "x", archive=True).model_dump(include={"copied", "retimed"}) == {
        "copied": 0,
        "retimed": 0,
    }
    assert primary.client.pull(other, "x", out := tmp_path / "out", archive=True).failures == []
    assert (tree(out), (out / "d/b").samefile(out / "d/a")) == (tree(source), True)
    assert [path.stat().st_mode & 0o777 for path in (out, out / "empty")] == [0o750, 0o711]


def test_the_commands(primary, type, other, fill):
    fill("a/x", "a/y")
    assert primary.run("mv", "-rn", f"{type}/a", other).stdout.splitlines() == [
        f"move  {type}/a/x -> {other}/x",
        f"move  {type}/a/y -> {other}/y",
        "Would move 2 blobs (6 B).",
    ]
    assert primary.run("cp", f"{type}/a/x", other).stdout == f"Copied 1 blob (3 B) to {other}/x.\n"
    assert_one_line_error(primary.run("mv", f"{type}/a", other), "--recursive")
    partly = primary.run("mv", "-r", f"{type}/a", other, "--no-overwrite", "--json")
    assert (partly.returncode, json.loads(partly.stdout)["failures"][0]["key"]) == (1, "a/x")
    assert (primary.live_keys(type), primary.live_keys(other)) == (["a/x"], ["x", "y"])


@pytest.mark.long
def test_a_move_waits_for_copies_and_spares_what_changes_meanwhile(sites):
    primary, secondary = sites.pair()
    client = primary.client
    for name in ("kept", "rewritten", "redescribed", "copy_deleted"):
        client.put("upload", f"a/{name}", name.encode())
    client.put_type("safe", wait_for_copies=1)
    secondary.stop()
    assert refusal(client.move, "upload", key="a/kept", to_type="safe", to="", timeout=0) == "replication_timeout"
    assert len(primary.live_keys()) == 4

    with ThreadPoolExecutor(1) as thread:
        moving = thread.submit(client.move, "upload", prefix="a", to_type="safe", to="", timeout=60)
        eventually(lambda: len(primary.live_keys("safe")) == 4)
        client.put("upload", "a/rewritten", b"newer")
        client.put("upload", "a/redescribed", b"redescribed", metadata={"new": "yes"})
        client.delete("safe", "copy_deleted")
        secondary.start()
        moved = moving.result()
    stayed = ["a/copy_deleted", "a/redescribed", "a/rewritten"]
    assert (moved.count, [each.key for each in moved.failures], primary.live_keys()) == (1, stayed, stayed)
    assert client.get("upload", "a/rewritten") == b"newer"
    assert secondary.client.get("safe", "kept", local=True) == b"kept"


@pytest.mark.long
@pytest.mark.parametrize("store_kind", ["folder", "s3"])
def test_a_large_move_leaves_only_the_blob_whose_file_is_gone(sites, store_kind):
    primary = sites.new("primary").start()
    count = 4100 if store_kind == "folder" else 40
    primary.client.put_archive("upload", archive_of({f"a/{n:04}": b"%d" % n for n in range(count)}))
    primary.client.wait_until_verified(60)
    primary.file_of(primary.client.stat("upload", "a/0007")).unlink()
    moved = primary.client.move("upload", prefix="a", to="b")
    assert (moved.count, len(moved.blobs)) == (count - 1, min(count - 1, 1000))
    assert [(each.key, each.code) for each in moved.failures] == [("a/0007", "blob_unavailable")]
    assert [(each.prefix, each.count) for each in primary.client.usage("upload").folders] == [
        ("a/", 1),
        ("b/", count - 1),
    ]
    assert primary.client.get("upload", f"b/{count - 1:04}") == b"%d" % (count - 1)


@pytest.mark.long
def test_a_fenced_primary_copies_and_moves_nothing(sites):
    primary = sites.new("primary").start()
    primary.client.put("upload", "a", b"x")
    primary.sql("""UPDATE site_identity SET fence = '{"by": "berlin"}'""")
    for action in (primary.client.copy, primary.client.move):
        assert refusal(action, "upload", key="a", to="b") == "failover_in_progress"
    assert primary.live_keys() == ["a"]


def test_a_move_never_replaces_the_copy_of_one_of_its_own_sources(primary, type):
    for key in ("a", "a/a"):
        primary.client.put(type, key, key.encode())
    for dry_run in (True, False):
        moved = primary.client.move(type, prefix="a", to="b/", dry_run=dry_run)
        assert (moved.count, [(each.key, each.code) for each in moved.failures]) == (1, [("a/a", "key_taken")])
    assert primary.contents(type) == {"b/a": b"a", "a/a": b"a/a"}


def test_a_blob_does_not_get_the_name_of_a_folder(primary, type, other, fill, tmp_path):
    fill("keep/k", "keep/big", "big/x", "bigger")
    (tmp_path / "empty").mkdir()
    primary.client.push(tmp_path, other, archive=True)
    before = primary.contents(type), primary.live_keys(other)
    assert_one_line_error(primary.run("mv", f"{type}/keep/k", f"{type}/big"), f"add a slash: {type}/big/")
    for names in (
        {"key": "keep/k", "to": "big", "dry_run": True},
        {"key": "keep/big", "to": ""},
        {"prefix": "keep/k", "to": "big"},
        {"key": "keep/k", "to": "empty", "to_type": other},
    ):
        assert refusal(primary.client.copy, type, **names) == "invalid_request"
    assert (primary.contents(type), primary.live_keys(other)) == before
    assert [primary.client.copy(type, key="keep/k", to=to).blobs[0].to for to in ("big/", "bi")] == ["big/k", "bi"]


def test_a_pull_names_the_way_out_of_a_blob_with_its_folders_name(primary, type, fill, tmp_path):
    for key in ("big", "big/x"):
        fill(key)
    assert_one_line_error(primary.run("pull", type, tmp_path / "first"), "the blob big", "geoblob mv")
    assert primary.run("mv", f"{type}/big", f"{type}/big/k").returncode == 0
    assert primary.run("pull", type, tmp_path / "second").returncode == 0


def test_a_copy_of_a_hard_link_is_not_linked_to_what_was_not_copied(primary, type, tmp_path):
    source = write_tree(tmp_path / "source", {"a": b"a", "d/other": b""})
    for name in ("b", "d/x", "d/y"):
        (source / name).hardlink_to(source / "a")
    primary.client.push(source, type, archive=True)
    primary.client.copy(type, key="b", to="copy")
    primary.client.copy(type, prefix="d", to="e")
    primary.client.move(type, key="b", to="moved")
    out = tmp_path / "out"
    assert primary.client.pull(type, "", out, archive=True).failures == []
    for names in (["a", "moved", "d/x", "d/y"], ["copy"], ["e/x", "e/y"]):
        files = {((out / name).stat().st_ino, (out / name).stat().st_nlink) for name in names}
        assert [links for _, links in files] == [len(names)]
