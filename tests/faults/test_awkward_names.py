import json
import os
import subprocess
import unicodedata

from geoblob import Progress
from shared.wire.replication import SMALL_BLOB
from tests.support.machine import GEOBLOB, program, tree, write_tree
from tests.support.sites import archive_of

KEYS = [
    *("a+b", "a b", "a%2Fb", "a/b", "50%", "a?b#c", "A", "a", "x", "x/y", "x-y", " padded ", "..."),
    *(unicodedata.normalize(form, "é") for form in ("NFC", "NFD")),
    *("\ufffd", "\U0001f600", "line\u2028separator", "'; DROP TABLE blobs; --", "[red]<b>", "back\\slash"),
    *("k" * 1024, "é" * 512),
]


def test_awkward_keys_stay_distinct_and_come_back_exactly(pair, type):
    contents = {key: key.encode() for key in KEYS} | {"empty": b""}
    for key, content in contents.items():
        assert pair.primary.client.put(type, key, content).key == key
    pair.settle()

    for site in pair:
        listed, query = [], {"limit": 1}
        while True:
            page = site.http.get(f"blobs/{type}", params=query).json()
            listed += [item["key"] for item in page["items"]]
            if not page["next_cursor"]:
                break
            query["cursor"] = page["next_cursor"]
        assert listed == sorted(contents, key=str.encode)
        assert {key: site.client.get(type, key, local=True) for key in listed} == contents
        assert site.http.get(f"blobs/{type}/a%2Fb").content == b"a/b"
        assert site.http.get(f"blobs/{type}/a+b").content == b"a+b"


def test_push_lists_what_it_cannot_copy_and_copies_the_rest(primary, type, tmp_path):
    source = write_tree(tmp_path / "source", {"good": b"1", "sub/good": b"2", "locked": b"3", "shut/in": b"4"})
    write_tree(source, {os.fsdecode(b"latin\xe9"): b"5", "escape\x1b[2J": b"6"})
    (source / "loop").symlink_to("loop")
    (source / "sub/up").symlink_to("..")
    os.mkfifo(source / "pipe")
    (source / "locked").chmod(0)
    (source / "shut").chmod(0)
    # Root reads everything, unless it gives up the capabilities to.
    like_a_user = [program("setpriv"), "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []

    command = [*like_a_user, GEOBLOB, "push", source, type, "--url", primary.url, "--token", primary.token]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    (source / "shut").chmod(0o700)

    assert result.returncode == 1
    names = [line.removeprefix(f"Not copied: {source}/").partition(": ")[0] for line in result.stderr.splitlines()]
    assert names == [r"escape\x1b[2J", r"latin\udce9", "locked", "loop", "pipe", "shut", "sub/up"]
    assert [blob.key for blob in primary.client.blobs(type)] == ["good", "sub/good"]


def test_a_file_that_changes_as_it_is_read_is_not_stored(primary, type, tmp_path):
    write_tree(tmp_path, {"large": b"?" * (SMALL_BLOB + 1), "small": b"abc", "steady": b"abcd"})

    class Meddler(Progress):
        def found(self, size):
            if size == 3:
                (tmp_path / "small").write_bytes(b"longer")

        def moved(self, size):
            if size == 2**20:
                with (tmp_path / "large").open("r+b") as file:
                    file.write(b"same size")

    report = primary.client.push(tmp_path, type, progress=Meddler())

    assert [(failure.name, failure.reason) for failure in report.failures] == [
        (str(tmp_path / name), "It changed while it was being read.") for name in ("large", "small")
    ]
    assert [blob.key for blob in primary.client.blobs(type)] == ["steady"]


def test_pull_lists_what_cannot_be_a_file_and_stays_inside_its_target(primary, type, tmp_path):
    keys = ["x", "x-between", "x/y", "link/in", "file_link", "folder", "n" * 300, "z"]
    primary.client.put_archive(type, archive_of({key: key.encode() for key in keys}))
    outside, target = write_tree(tmp_path / "outside", {"file": b"untouched"}), tmp_path / "target"
    (target / "folder").mkdir(parents=True)
    (target / "link").symlink_to(outside)
    (target / "file_link").symlink_to(outside / "file")

    result = primary.run("pull", type, target, "--json")

    assert result.returncode == 1
    failed = [failure["name"] for failure in json.loads(result.stdout)["failures"]]
    assert failed == ["folder", "link/in", "n" * 300, "x/y"]
    assert tree(outside) == {"file": b"untouched"}
    (target / "link").unlink()
    assert tree(target) == {key: key.encode() for key in ("x", "x-between", "file_link", "z")}


def test_a_name_that_is_both_a_blob_and_a_folder_can_be_pulled_either_way(primary, type, tmp_path):
    primary.client.put_archive(type, archive_of({"x": b"blob", "x/y": b"inside"}))
    assert [failure.name for failure in primary.client.pull(type, "x", tmp_path / "blob").failures] == ["x/"]
    assert primary.client.pull(type, "x/", tmp_path / "folder").failures == []
    assert tree(tmp_path) == {"blob": b"blob", "folder/y": b"inside"}
