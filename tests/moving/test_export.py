import json
import os
import subprocess
import sys

import pytest

from shared.wire.replication import SMALL_BLOB
from tests.support.buckets import on_both_stores
from tests.support.damage import flip_a_byte
from tests.support.machine import ROOT, assert_one_line_error, program, tree, write_tree
from tests.support.sites import archive_of

FILES = {"a": b"1", "dir/back\\slash": b"", "dir/é -": b"3", "large": os.urandom(SMALL_BLOB + 1)}


def checked_by_sha256sum(folder):
    output = subprocess.check_output([program("sha256sum"), "--strict", "-c", "SHA256SUMS"], cwd=folder)
    return output.count(b": OK\n")


@on_both_stores
def test_each_site_exports_with_no_service_running(sites, tmp_path):
    pair, source = sites.pair(), write_tree(tmp_path / "source", FILES)
    pair.primary.client.push(source, "upload")
    pair.primary.client.put_archive("lfs_object", archive_of({"kept": b"4", "deleted": b"5"}))
    pair.primary.client.delete("lfs_object", "deleted")
    pair.settle()
    for site in pair:
        site.stop()
        out = tmp_path / site.role
        assert site.run_here("export", out).stdout == "Exported 5 files (4.0 MiB).\n"
        assert (tree(out / "upload"), tree(out / "lfs_object")) == (FILES, {"kept": b"4"})
        assert (out / "upload/a").stat().st_mtime_ns // 1000 == (source / "a").stat().st_mtime_ns // 1000
    (out / "upload/a").unlink()
    assert site.run_here("export", out).stdout == "Exported 1 file (1 B), 4 unchanged.\n"
    assert site.run_here("export", out, "upload/dir/").stdout == "Exported 0 files (0 B), 2 unchanged.\n"
    assert_one_line_error(site.run_here("export", out, "upload/dri"), "no blob")
    assert checked_by_sha256sum(out) == 5


def test_a_bad_copy_stays_out_and_a_key_that_can_be_no_file_comes_out_by_id(sites, tmp_path):
    primary = sites.new("primary").start()
    blobs = {key: primary.client.put("upload", key, key.encode()) for key in ("x", "x/y", "n" * 300, "bad", "lost")}
    primary.stop()
    flip_a_byte(primary.file_of(blobs["bad"]))
    primary.file_of(blobs["lost"]).unlink()

    result = primary.run_here("export", out := tmp_path / "out")

    assert (result.returncode, len(result.stderr.splitlines()), checked_by_sha256sum(out)) == (1, 4, 3)
    (out / "SHA256SUMS").unlink()
    assert tree(out) == {"upload/x": b"x"} | {f"BY-ID/{blobs[key].id}": key.encode() for key in ("x/y", "n" * 300)}


@pytest.mark.long
def test_the_manuals_script_recovers_the_files_without_geoblob(sites, tmp_path):
    pair = sites.pair()
    pair.primary.client.put_archive("upload", archive_of(FILES | {"deleted": b""}))
    pair.primary.client.delete("upload", "deleted")
    pair.settle()
    script = (ROOT / "docs/backup.md").read_text().partition("```python\n")[2].partition("```")[0]
    for site in pair:
        site.run_here("backup", "create", tmp_path / "backup.zip")
        arguments = [tmp_path / "backup.zip", site.store, tmp_path / site.role]
        subprocess.run([sys.executable, "-I", "-S", "-c", script, *arguments], check=True)
        assert tree(tmp_path / site.role / "upload") == FILES


@pytest.mark.long
def test_an_export_without_the_blobs_that_a_site_excludes_does_not_look_whole(sites, tmp_path):
    primary, secondary = pair = sites.pair()
    primary.client.put("upload", "out/held", b"1")
    pair.settle()
    primary.client.control_site("secondary", exclude=["upload/out"])
    primary.client.put_archive("upload", archive_of({"in/a": b"2", "out/b": b"3", "out/c": b"4"}))
    pair.settle()

    result = secondary.run_here("export", out := tmp_path / "out")
    assert_one_line_error(result, "2 blobs", "export at the primary")
    assert result.stdout == "Exported 2 files (2 B), 2 excluded here.\n"
    assert tree(out / "upload") == {"in/a": b"2", "out/held": b"1"}
    for place, expected in (("upload/out", (1, 2)), ("upload/in", (0, 0))):
        result = secondary.run_here("export", out, place, "--json")
        assert (result.returncode, json.loads(result.stdout)["excluded"]) == expected
