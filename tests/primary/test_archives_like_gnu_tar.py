"""An archive's blobs are the files that GNU tar extracts from it."""

import bz2
import gzip
import io
import lzma
import os
import subprocess
import tarfile
import zipfile

import pytest

from shared.wire.replication import SMALL_BLOB
from tests.support.machine import program, tree, write_tree
from tests.support.sites import archive_of, problem_of


@pytest.fixture
def compare(primary, type, tmp_path):
    """Uploads an archive, checks its blobs and their times against GNU tar's files, and returns their keys."""

    def compare(archive):
        (folder := tmp_path / "extracted").mkdir()
        subprocess.run([program("gtar", "tar"), "-x"], input=archive, cwd=folder, capture_output=True)
        primary.client.put_archive(type, archive)
        assert primary.contents(type) == tree(folder)
        for blob in primary.client.blobs(type):
            assert blob.modified_at.timestamp() == pytest.approx((folder / blob.key).stat().st_mtime, abs=1e-5)
        return primary.live_keys(type)

    return compare


def link_to(target):
    return {"type": tarfile.LNKTYPE, "linkname": target}


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_spare_slashes_and_dots_in_a_name_do_not_lose_the_file(compare, format):
    cut_at_a_slash = "x" * 99 + "/long"
    files = {name: name.encode() for name in ("d//f", "/abs", "//./a/./b", "../up", "in/../out", cut_at_a_slash)}
    links = {"l1": link_to("d/f"), "l2": link_to("/abs"), "./l3": link_to(".//a/b"), "l4": link_to("x/../../abs")}
    keys = compare(archive_of(files | links | {"folder/": b""}, format=format))
    assert keys == ["a/b", "abs", "d/f", "l1", "l2", "l3", "l4", cut_at_a_slash]


def test_a_global_time_applies_until_the_next_global_header(compare):
    first = archive_of({"a": b"", "own": {"pax_headers": {"mtime": "5.5"}}}, pax_headers={"mtime": "1700000000.25"})
    second = archive_of({"b": {"mtime": 7}}, pax_headers={"comment": "none"})
    assert compare(first[: 6 * 512] + second) == ["a", "b", "own"]


def test_git_archive(compare, tmp_path):
    folder = write_tree(tmp_path / "repository", {"a": b"1", "long/" * 60 + "b": b"2"})
    git = [program("git"), "-C", folder, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for command in ("init", "add .", "commit --no-gpg-sign -m first"):
        subprocess.run([*git, *command.split()], check=True, capture_output=True)
    assert len(compare(subprocess.check_output([*git, "archive", "--prefix=p//", "HEAD"]))) == 2


def test_the_label_and_folders_of_an_incremental_archive_are_not_reported(primary, type, tmp_path):
    write_tree(tmp_path, {"d/f": b"1"})
    command = [program("gtar", "tar"), "-c", "--label=monday", "--listed-incremental=state", "d"]
    result = primary.client.put_archive(type, subprocess.check_output(command, cwd=tmp_path))
    assert (result.stored, result.skipped) == (1, [])


def sparse_archive(folder, command):
    layouts = {"holes": range(8192, 900_000, 12_288), "long/" * 30 + "end": [SMALL_BLOB], "start": [0], "none": []}
    for name, offsets in layouts.items():
        write_tree(folder, {name: b""})
        with (folder / name).open("wb") as file:
            file.truncate(1_000_001)
            for offset in offsets:
                os.pwrite(file.fileno(), os.urandom(700), offset)
    os.link(folder / "holes", folder / "linked")
    tar, *flags = command.split()
    archive = subprocess.check_output([program(tar), "-cf", "-", *flags, "."], cwd=folder)
    if len(archive) > 1_000_000:
        pytest.skip("this file system keeps no holes")
    return archive


PAX_SPARSE = "tar -S --format=pax --sparse-version="


@pytest.mark.parametrize("command", ["tar -S", *(PAX_SPARSE + v for v in ("0.0", "0.1", "1.0")), "bsdtar"])
def test_sparse_members_are_stored_with_their_holes_as_zeros(compare, tmp_path, command):
    assert len(compare(sparse_archive(tmp_path / "source", command))) == 5


@pytest.mark.parametrize(
    ("size", "regions", "problem"),
    [
        (2**50, "0,0", (413, "too_large")),
        (10, "0,5", (422, "broken_archive")),
        (10, "20,0", (422, "broken_archive")),
        (10, "5,0,1,0", (422, "broken_archive")),
        (10, "-1,0", (422, "broken_archive")),
        (10, "0", (422, "broken_archive")),
        ("x", "0,0", (422, "broken_archive")),
    ],
)
def test_a_sparse_map_that_is_wrong_or_over_the_limit_stores_nothing(primary, type, size, regions, problem):
    archive = archive_of({"a": {"pax_headers": {"GNU.sparse.size": str(size), "GNU.sparse.map": regions}}})
    assert problem_of(primary.http.post(f"blobs/{type}", content=archive)) == problem
    assert primary.live_keys(type) == []


@pytest.mark.parametrize("compress", [lzma.compress, bz2.compress, gzip.compress], ids=["xz", "bzip2", "gzip"])
def test_a_compressed_archive_is_stored_unless_it_is_damaged(primary, type, compress):
    files = {"a": os.urandom(1000), "zeros": bytes(3 * 2**20)}
    plain = archive_of(files)
    archive = compress(plain[:700]) + compress(plain[700:])
    for damaged in (archive[:-3], archive[:-40] + b"?" * 8 + archive[-32:], archive + b"more"):
        assert problem_of(primary.http.post(f"blobs/{type}", content=damaged)) == (422, "broken_archive")
    assert primary.live_keys(type) == []
    primary.client.put_archive(type, archive + bytes(1000))
    assert primary.contents(type) == files


def test_a_dictionary_that_would_take_too_much_memory_is_refused(primary, type):
    small = lzma.compress(archive_of({"a": b"1"}), lzma.FORMAT_ALONE, preset=0)
    claiming_a_gigabyte = small[:1] + (2**30).to_bytes(4, "little") + small[5:]
    assert problem_of(primary.http.post(f"blobs/{type}", content=claiming_a_gigabyte)) == (413, "too_large")
    assert primary.client.put_archive(type, small).stored == 1


def test_another_format_gets_415_that_names_it(primary, type):
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        archive.writestr("a", "1")
    seven = subprocess.check_output([program("bsdtar"), "-cf", "-", "--format=7zip", __file__], stderr=subprocess.PIPE)
    for name, body in {"zip": zipped.getvalue(), "7z": seven, "zstd": b"\x28\xb5\x2f\xfd\x20\0\1\0\0"}.items():
        response = primary.http.post(f"blobs/{type}", content=body)
        assert problem_of(response) == (415, "unsupported_encoding")
        assert f" {name} " in response.json()["detail"]


def test_a_first_name_that_looks_like_a_magic_number_is_a_name(compare):
    assert compare(archive_of({"BZh91AY": b"1"})) == ["BZh91AY"]
