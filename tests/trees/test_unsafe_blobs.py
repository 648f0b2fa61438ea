"""Whatever a site holds, `pull` and `export` change nothing outside their target."""

import hashlib
import os

import pytest

from geoblob.client.target.regular import draft_of
from shared.wire.batches import encode_head
from tests.support.machine import assert_one_line_error, write_tree
from tests.support.sites import problem_of
from tests.support.trees import mode_of, snapshot

LINK, FOLDER = {"mode": 0o777, "kind": "symlink"}, {"mode": 0o777, "kind": "folder", "uid": 4242, "gid": 4242}
FILE = {"mode": 0o777, "uid": 4242, "gid": 4242}


def entry(key, content=b"", file=FILE, **more):
    head = encode_head(len(content), key=key, modified=5, attributes={"file": file}, **more)
    return head + content + hashlib.sha256(content).digest()


def hold(primary, type, *entries):
    assert primary.http.post(f"batches/{type}", content=b"".join(entries)).json()["refused"] == []


@pytest.fixture
def outside(tmp_path):
    yield (
        (outside := write_tree(tmp_path / "outside", {"file": b"mine", "folder/file": b"mine"})),
        (before := snapshot(outside)),
    )
    assert snapshot(outside) == before


@pytest.fixture(params=["pull", "pull --delete", "export"])
def copy_out(request, primary, type, tmp_path):
    """Both write into `out/TYPE`."""
    if request.param == "export":
        return lambda: primary.run_here("export", "-a", tmp_path / "out", type)
    return lambda: primary.run(*request.param.split(), "-a", type, tmp_path / "out" / type)


def test_keys_and_links_that_lead_out(primary, type, tmp_path, outside, copy_out):
    far = bytes(outside[0])
    hold(
        primary,
        type,
        *(entry(key, b"theirs") for key in ("../../outside/file", f"{outside[0]}/file", "a/new", "a/folder/file", "b")),
        *(entry(key, file=FOLDER) for key in ("../../outside/", "a/", "a/folder/", "../", "/")),
        entry("a", far, LINK),
        entry("a/link", far, LINK),
        entry(draft_of(tmp_path / "b").name, far + b"/file", LINK),
        *(entry(f"c{n}", b"mine", FILE | {"same_as": key}) for n, key in enumerate(["../../outside/file", "a/file"])),
        entry("nul", b"a\0b", LINK),
        entry("long", bytes(5000), LINK),
        entry("no folder", b"x", FOLDER),
    )
    for _ in range(2):
        result = copy_out()
        assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert (os.readlink(tmp_path / "out" / type / "a"), (tmp_path / "out" / type / "c1").read_bytes()) == (
        str(outside[0]),
        b"mine",
    )


def test_a_link_from_an_earlier_run_is_not_written_through(primary, type, tmp_path, outside, copy_out):
    far = bytes(outside[0])
    hold(primary, type, entry("a", far, LINK), entry("b", far + b"/file", LINK), entry("c", far, LINK))
    assert copy_out().returncode == 0
    primary.client.delete_keys(type, ["a", "c"])
    hold(
        primary,
        type,
        entry("a/file", b"theirs"),
        entry("a/link", b"x", LINK),
        entry("b", b"mine"),
        entry("c/", file=FOLDER),
    )
    copy_out()
    assert not (tmp_path / "out" / type / "b").is_symlink()


def test_a_new_mode_does_not_reach_a_files_other_name(primary, type, tmp_path, copy_out):
    mine = write_tree(tmp_path, {"mine": b"same"}) / "mine"
    (tmp_path / "out" / type).mkdir(parents=True)
    os.link(mine, tmp_path / "out" / type / "file")
    before = mode_of(mine), mine.stat().st_mtime
    hold(primary, type, entry("file", b"same"))
    assert copy_out().returncode == 0
    assert ((mode_of(mine), mine.stat().st_mtime), mode_of(tmp_path / "out" / type / "file")) == (before, 0o777)


def test_one_blob_replaces_the_link_that_it_was(primary, type, tmp_path, outside):
    for target, file in ((bytes(outside[0] / "file"), LINK), (bytes(outside[0]), LINK), (b"theirs", FILE)):
        hold(primary, type, entry("one", target, file))
        assert primary.run("pull", "-a", f"{type}/one", tmp_path / "one").returncode == 0
    assert (tmp_path / "one").read_bytes() == b"theirs"


def test_a_set_id_bit_with_no_owner_does_not_come_back(primary, type, tmp_path):
    hold(primary, type, entry("file", b"", {"mode": 0o6755}))
    primary.client.pull(type, "", tmp_path, archive=True)
    assert mode_of(tmp_path / "file") == 0o755


def test_a_batch_refuses_each_bad_blob_alone_and_stores_nothing_if_it_is_cut(primary, type):
    token = primary.client.add_token(type, "write", prefix="in").token
    bad = [
        entry("out"),
        entry("in/\0"),
        entry("in/a"),
        entry("in/b", file={"mode": -1}),
        entry("in/c", metadata={"a": "\n"}),
    ]
    bad += [entry("in/d", content_type="a\nb"), entry("in/e", metadata={"a": "x" * 3000})]
    with primary.http_with(token) as http:
        for cut in (1, 33, 60):
            assert problem_of(http.post(f"batches/{type}", content=(entry("in/a") + entry("in/b"))[:-cut])) == (
                422,
                "digest_mismatch",
            )
        assert primary.live_keys(type) == []
        result = http.post(f"batches/{type}", content=b"".join([entry("in/a"), *bad])).json()
    assert ([each["index"] for each in result["refused"]], primary.live_keys(type)) == ([*range(1, 8)], ["in/a"])


def test_a_token_reads_by_id_only_what_it_may_read_by_key(primary, type):
    inside, beyond = (primary.client.put(type, key, key.encode()) for key in ("in/a", "out"))
    other = primary.client.put("upload", f"in/{type}", b"of another type")
    with primary.http_with(primary.client.add_token(type, "read", types=[type], prefix="in").token) as http:
        frames = http.post("contents", json={"type": type, "ids": [str(each.id) for each in (inside, beyond, other)]})
        assert frames.content == inside.id.bytes + b"\0\0\0\0\4in/a"
        assert [http.get(f"contents/{type}/{each.id}").status_code for each in (inside, beyond, other)] == [
            200,
            404,
            404,
        ]
        assert problem_of(http.post("files", json={"type": type, "keys": ["out"]})) == (403, "forbidden")


def test_a_target_that_an_earlier_pull_made_a_link_is_not_followed(primary, type, tmp_path, outside):
    hold(primary, type, entry("current", bytes(outside[0]), LINK))
    primary.run("pull", "-a", f"{type}/current", tmp_path / "copy")
    primary.client.delete(type, "current")
    hold(primary, type, entry("current/file", b"theirs"))
    assert_one_line_error(primary.run("pull", "-a", f"{type}/current", tmp_path / "copy", "--delete"), "link", status=2)


def test_a_prefix_of_folders_alone_empties_no_mirror(primary, type, tmp_path):
    hold(primary, type, entry("in/", file=FOLDER), entry("in/mount point/", file=FOLDER))
    assert_one_line_error(
        primary.run("pull", "-a", f"{type}/in", write_tree(tmp_path, {"a": b""}), "--delete"), "only folders"
    )
    assert (tmp_path / "a").exists()
