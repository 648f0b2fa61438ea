"""Making a folder mirror a prefix."""

import json
import os

import pytest

from geoblob import Client, Progress
from geoblob.client.target.surplus import Surplus
from geoblob.client.transfer import Transfer
from tests.support.machine import assert_one_line_error, tree, write_tree
from tests.support.sites import archive_of

OLD = {"a": b"was a file", "b/deep/x": b"was a folder", "gone/deep/y": b"gone", "same": b"="}
NEW = {"a/x": b"1", "b": b"2", "same": b"="}


@pytest.fixture
def copy(primary, type, tmp_path):
    """An old copy of blobs that have changed since."""
    primary.client.put_archive(type, archive_of(NEW))
    return write_tree(tmp_path / "copy", OLD)


def test_a_file_that_became_a_folder_does_not_fail_every_pull(primary, type, copy):
    (copy / "b/empty").mkdir()
    plain = primary.run("pull", type, copy)
    assert (plain.returncode, plain.stderr.count("pull --delete"), tree(copy)) == (1, 2, OLD)

    assert primary.run("pull", type, copy, "--delete", "--dry-run").stdout.splitlines() == [
        *(f"download  {type}/{key}" for key in ("a/x", "b")),
        *(f"delete    {copy}/{name}" for name in ("a", "b/deep/x", "gone/deep/y")),
        "Would pull 2 files (2 B), 1 unchanged, 3 to delete.",
    ]
    assert tree(copy) == OLD

    mirrored = primary.run("pull", type, copy, "--delete", "--max-delete", "3")
    assert (mirrored.returncode, mirrored.stdout) == (0, "Pulled 2 files (2 B), 1 unchanged, 3 deleted.\n")
    assert (tree(copy), sorted(os.listdir(copy))) == (NEW, ["a", "b", "same"])


def test_a_dry_run_makes_no_folder(primary, type, copy):
    assert primary.client.pull(type, "", copy / "new", dry_run=True).would_download == sorted(NEW)
    assert not (copy / "new").exists()


def test_each_guard_of_delete_keeps_every_file(primary, type, copy):
    assert_one_line_error(primary.run("pull", f"{type}/typo", copy, "--delete"), "no blob")
    assert_one_line_error(primary.run("pull", f"{type}/b", copy, "--delete"), "needs a folder", status=2)
    assert_one_line_error(primary.run("pull", f"{type}/b", "-", "--delete"), "need files", status=2)
    assert_one_line_error(primary.run("pull", type, copy, "--max-delete", "1"), "--delete", status=2)
    assert "more than --max-delete 2" in primary.client.pull(type, "", copy, delete=True, max_delete=2).delete_refused

    primary.client.put(type, "n" * 300, b"")
    after_an_error = primary.run("pull", type, copy, "--delete")
    assert (after_an_error.returncode, "Nothing deleted" in after_an_error.stderr, tree(copy)) == (1, True, OLD)


def test_nothing_is_deleted_to_make_room_for_a_blob_that_cannot_be_had(primary, type, copy, proxy):
    def spoil(exchange):
        if "/a/x" in exchange.path:
            exchange.body = [b"?"]

    proxy.rule = spoil
    with Client(proxy.aim_at(primary.url), primary.token) as client:
        report = client.pull(type, "", copy, delete=True)
    assert ([failure.name for failure in report.failures], report.deleted, tree(copy)) == (["a/x", "b"], 0, OLD)


@pytest.mark.parametrize(
    ("role", "state"),
    [
        ("primary", {"fenced": True}),
        ("secondary", {"relisting": True}),
        ("secondary", {"position": 0}),
        ("secondary", {"primary_position": None}),
    ],
)
def test_a_listing_that_may_be_stale_is_not_mirrored(pair, type, copy, proxy, role, state):
    def report_state(exchange):
        if "/status" in exchange.path:
            exchange.body = [body := json.dumps(json.loads(b"".join(exchange.body)) | state).encode()]
            exchange.headers["content-length"] = str(len(body))

    pair.settle()
    proxy.rule, site = report_state, getattr(pair, role)
    with Client(proxy.aim_at(site.url), site.token) as client:
        assert "may not know every blob" in client.pull(type, "", copy, delete=True).delete_refused
    assert tree(copy) == OLD
    assert (site.client.pull(type, "", copy, delete=True).deleted, tree(copy)) == (3, NEW)


def test_nothing_is_deleted_through_a_link(primary, type, tmp_path):
    primary.client.put_archive(type, archive_of(NEW))
    outside = write_tree(tmp_path / "outside", {"x": b"mine"})
    copy = write_tree(tmp_path / "copy", {"swapped/x": b""})
    for name in ("a", "b", "surplus"):
        (copy / name).symlink_to(outside)

    class Swapper(Progress):
        def found(self, size):
            if not (copy / "swapped").is_symlink():
                (copy / "swapped").rename(tmp_path / "away")
                (copy / "swapped").symlink_to(outside)

    assert primary.client.pull(type, "", copy, delete=True, progress=Swapper()).failures == []
    (copy / "swapped").unlink()
    assert (tree(outside), tree(copy), sorted(os.listdir(copy))) == ({"x": b"mine"}, NEW, ["a", "b", "same"])


def test_a_blobs_file_is_not_surplus_under_another_spelling(tmp_path):
    surplus = Surplus(write_tree(tmp_path, {"README": b"", "other": b""}), Transfer(Progress()), None, False)
    os.link(tmp_path / "README", tmp_path / "readme")  # as a file system that ignores case shows it
    surplus.keep("readme")
    assert surplus.paths() == [str(tmp_path / "other")]


def test_an_export_into_an_old_one_loses_no_blob_and_names_the_way_out(primary, type, copy, tmp_path):
    copy.rename(tmp_path / type)
    result = primary.run_here("export", tmp_path, type)
    assert (result.returncode, result.stderr.count("export into an empty folder")) == (1, 2)
    assert (tree(tmp_path / type), sorted(tree(tmp_path / "BY-ID").values())) == (OLD, [b"1", b"2"])
