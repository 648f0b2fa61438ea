import gzip
import os
import subprocess
import tarfile
from datetime import UTC, datetime

import pytest

from shared.wire.replication import BATCH_COUNT, SMALL_BLOB
from tests.support.machine import program, write_tree
from tests.support.sites import archive_of, problem_of

LONG = "long/" * 40 + "é"


@pytest.mark.parametrize("mode", ["w", "w:gz"])
@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT])
def test_each_file_becomes_a_blob(primary, type, mode, format):
    files = {"empty": b"", "block": bytes(512), LONG: b"long", "large": os.urandom(SMALL_BLOB + 1)}
    result = primary.client.put_archive(type, archive_of(files, mode, format=format), prefix="in/")
    assert (result.stored, result.bytes, result.skipped) == (4, sum(map(len, files.values())), [])
    assert primary.contents(type) == {f"in/{name}": content for name, content in files.items()}


@pytest.mark.parametrize("command", ["tar -cz", "tar -c --format=posix", "bsdtar -cz", "bsdtar -c --format=pax"])
def test_an_archive_from_a_tar_program(primary, type, tmp_path, command):
    files = {"a.txt": b"a", LONG: b"long"}
    write_tree(tmp_path, files)
    os.link(tmp_path / LONG, tmp_path / "linked")
    os.utime(tmp_path / "a.txt", (0, 1_700_000_000))
    tar, *flags = command.split()
    archive = subprocess.check_output([program(tar), *flags, "-f", "-", "."], cwd=tmp_path)
    assert primary.client.put_archive(type, archive).skipped == []
    assert primary.contents(type) == files | {"linked": b"long"}
    text = primary.client.checksum(type, "a.txt")
    assert (text.content_type, text.modified_at) == ("text/plain", datetime.fromtimestamp(1_700_000_000, UTC))


def test_what_cannot_be_a_blob_is_skipped_and_reported(primary, type):
    primary.client.put(type, "foreign", b"not from this archive")
    left_out = {
        "symlink": {"type": tarfile.SYMTYPE, "linkname": "good"},
        "device": {"type": tarfile.CHRTYPE},
        "link": {"type": tarfile.LNKTYPE, "linkname": "foreign"},
        "../escape": b"x",
        "up/../down": b"x",
        "new\nline": b"x",
        "latin\udce9": b"x",
    }
    result = primary.client.put_archive(
        type, archive_of({**left_out, "folder": {"type": tarfile.DIRTYPE}, "good": b"g"})
    )
    assert (result.stored, result.skipped_count) == (1, len(left_out))
    assert [skipped.name for skipped in result.skipped] == [ascii(name)[1:-1] for name in left_out]
    assert list(primary.contents(type)) == ["foreign", "good"]


def test_the_last_member_of_a_name_wins(primary, type):
    primary.client.put_archive(type, archive_of([("a", b"1"), ("a", b"2"), ("b", b"3")]))
    assert primary.contents(type) == {"a": b"2", "b": b"3"}


def test_more_members_than_a_batch(primary, type):
    result = primary.client.put_archive(type, archive_of({str(n): b"%d" % n for n in range(BATCH_COUNT + 10)}))
    assert result.stored == primary.counts(type)["count"] == BATCH_COUNT + 10


def test_gzip_in_several_parts(primary, type):
    plain = archive_of({"a": b"1", "b": b"2"})
    assert (
        primary.client.put_archive(type, gzip.compress(plain[:700]) + gzip.compress(plain[700:]) + bytes(99)).stored
        == 2
    )


def test_a_flipped_bit_in_gzip_data_stores_no_garbled_member(primary, type):
    files = {str(n): b"member %d" % n for n in range(BATCH_COUNT + 500)}
    archive = gzip.compress(archive_of(files), compresslevel=0).replace(b"member 7\0", b"member 6\0")
    assert problem_of(primary.http.post(f"blobs/{type}", content=archive)) == (422, "broken_archive")
    assert (primary.counts(type)["count"], primary.temporary_files()) == (0, [])


WHOLE = archive_of({"first": b"1" * 600, "second": b"2" * 600}, format=tarfile.USTAR_FORMAT)
ZIPPED = gzip.compress(WHOLE)
BROKEN = {
    "empty": (b"", []),
    "not tar": (b"hello" * 1000, []),
    "cut in a member": (WHOLE[:2100], ["first"]),
    "cut in a header": (WHOLE[:1600], ["first"]),
    "cut between members": (WHOLE[:1536], ["first"]),
    "damaged header": (WHOLE[:1540] + b"?" + WHOLE[1541:], ["first"]),
    "zeroed header": (WHOLE[:1536] + bytes(512) + WHOLE[2048:], ["first"]),
    "gzip cut off": (ZIPPED[:-4], []),
    "wrong gzip checksum": (ZIPPED[:-8] + bytes(4) + ZIPPED[-4:], []),
    "wrong member checksum": (archive_of({"a": {"pax_headers": {"GEOBLOB.sha256": "0" * 64}}}), []),
    "huge extended header": (archive_of({"a": {"pax_headers": {"comment": "x" * 2**21}}}), []),
}


@pytest.mark.parametrize("damage", BROKEN)
def test_a_broken_archive_keeps_only_whole_members_and_says_how_many(primary, type, damage):
    archive, kept = BROKEN[damage]
    response = primary.http.post(f"blobs/{type}", content=archive)
    assert problem_of(response) == (422, "broken_archive")
    assert response.json()["stored"] == len(kept)
    assert {key: len(content) for key, content in primary.contents(type).items()} == dict.fromkeys(kept, 600)
    assert primary.temporary_files() == []


def test_gzip_bombs_are_refused_at_the_limit_and_leave_nothing(primary, type):
    zeros = gzip.compress(bytes(2**24)) * 1024  # 16 GiB, in gzip members
    huge = tarfile.TarInfo("huge")
    huge.size = 2**37
    for start, problem in {huge.tobuf(): (413, "too_large"), bytes(1024): (422, "broken_archive")}.items():
        assert problem_of(primary.http.post(f"blobs/{type}", content=gzip.compress(start) + zeros)) == problem
    assert (primary.counts(type)["count"], primary.temporary_files()) == (0, [])
