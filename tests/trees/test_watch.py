"""`push --watch`, as a process of its own."""

import os
import shutil
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.forking import Forked
from tests.support.machine import assert_one_line_error, program, tree, write_tree
from tests.support.trees import IS_ROOT, differences, varied_tree
from tests.support.waiting import eventually

FILES = {"a": b"1", "folder/b": b"2", "folder/deep/c": b"3"}


@pytest.fixture
def source(tmp_path):
    return write_tree(tmp_path / "source", FILES)


@pytest.fixture
def watch(source, tmp_path):
    """Starts a watch, and returns after its first push. Unless a test says so, no walk comes to its aid."""

    def start(site, place, *flags, until="Pushed"):
        environment = os.environ | {"GEOBLOB_URL": site.url, "GEOBLOB_TOKEN": site.token}
        process = Forked(["push", "--watch", str(source), place, *flags], environment, log := tmp_path / "watch.log")
        process.log = lambda: log.read_text() if log.exists() else ""
        stack.callback(stop, process)
        eventually(lambda: until in process.log())
        return process

    def stop(process):
        process.send_signal(signal.SIGTERM)
        assert (process.wait(30), "Traceback" in process.log()) == (0, False), process.log()

    with ExitStack() as stack:
        yield start


def assert_mirrored(site, type, source):
    def contents():
        return {blob.key: blob.size for blob in site.client.blobs(type)}

    eventually(lambda: contents() == {key: len(content) for key, content in tree(source).items()})
    assert site.contents(type) == tree(source)


def test_saves_renames_and_deletes_arrive(primary, type, source, watch):
    watch(primary, type, "--delete", "--exclude", "*.tmp")
    write_tree(source, {"a": b"changed", "new/folder/d": b"4", "saved.tmp": b"atomically"})
    (source / "saved.tmp").rename(source / "saved")
    (source / "folder").rename(source / "renamed")
    assert_mirrored(primary, type, source)
    write_tree(source, {"renamed/deep/later": b"5"})
    (source / "a").unlink()
    write_tree(source, {"a/is a folder now": b"6"})
    assert_mirrored(primary, type, source)
    assert not [blob.key for blob in primary.client.trash(type) if blob.key.endswith(".tmp")]


@pytest.mark.long
def test_with_the_archive_flag_rsync_finds_no_difference(primary, type, source, watch, tmp_path):
    def is_mirrored():
        primary.client.pull(type, "in", tmp_path / "copy", archive=True, delete=True)
        return differences(source, tmp_path / "copy") == []

    watch(primary, f"{type}/in", "-a", "--delete")
    varied_tree(source)
    eventually(is_mirrored)
    (source / "z").write_bytes(b"its other names change too")
    (source / "folder").chmod(0o700)
    shutil.rmtree(source / "bin")
    (source / "bin").symlink_to(write_tree(tmp_path / "outside", {"run": b"never read"}))
    eventually(is_mirrored)
    assert "in/bin/run" not in primary.live_keys(type)


def test_a_file_is_not_sent_while_its_writer_has_it_open(primary, type, source, watch):
    watch(primary, type)
    with (source / "slow").open("wb", buffering=0) as file:
        file.write(b"half")
        write_tree(source, {"later": b""})
        eventually(lambda: "later" in primary.live_keys(type))
        assert "slow" not in primary.live_keys(type)
        file.write(b" and half")
    assert_mirrored(primary, type, source)


def test_a_log_that_is_rotated_while_it_is_open_is_sent_before_its_old_name_goes(primary, type, source, watch):
    watch(primary, type, "--delete")
    with (source / "a").open("ab", buffering=0) as log:
        (source / "a").rename(source / "a.1")
        log.write(b"more")
        eventually(lambda: "a" not in primary.live_keys(type))
        assert "a.1" in primary.live_keys(type)


@pytest.mark.long
def test_an_overflow_of_the_queue_loses_nothing(primary, type, source, watch):
    process = watch(primary, type, "--delete")
    process.send_signal(signal.SIGSTOP)
    eventually(lambda: ") T " in Path(f"/proc/{process.pid}/stat").read_text())
    for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())):
        os.utime(source / "a")
        os.utime(source / "folder/b")
    write_tree(source, {"unheard/of": b"4"})
    (source / "folder/deep/c").unlink()
    process.send_signal(signal.SIGCONT)
    assert_mirrored(primary, type, source)
    write_tree(source, {"unheard/of": b"and now it is watched"})
    assert_mirrored(primary, type, source)


def test_the_walk_finds_what_no_event_tells(primary, type, source, watch, tmp_path):
    watch(primary, type, "--walk-every", "1s")
    os.link(source / "a", tmp_path / "elsewhere")
    (tmp_path / "elsewhere").write_bytes(b"unseen")
    assert_mirrored(primary, type, source)


@pytest.mark.long
def test_an_outage_of_the_site_loses_nothing(sites, source, watch):
    process = watch(primary := sites.new("primary"), "upload", "--delete", until="The watch goes on")
    primary.start()
    eventually(lambda: "Pushed" in process.log())
    primary.kill()
    (write_tree(source, {"new/meanwhile": b"4"}) / "a").unlink()
    eventually(lambda: "The watch goes on" in process.log().partition("Pushed")[2])
    primary.start()
    assert_mirrored(primary, "upload", source)


@pytest.mark.long
@pytest.mark.parametrize("how", ["removed", "renamed", "emptied"])
def test_a_source_that_vanishes_deletes_nothing(primary, type, source, watch, how):
    process = watch(primary, type, "--delete")
    if how == "emptied":
        shutil.rmtree(source / "folder")
        (source / "a").unlink()
    else:
        shutil.rmtree(source) if how == "removed" else source.rename(source.with_name("away"))
        eventually(lambda: "is gone" in process.log())
        write_tree(source, {"new": b"4"})
    eventually(lambda: "Nothing deleted" in process.log())
    assert primary.contents(type) == FILES | tree(source)


@pytest.mark.skipif(not IS_ROOT, reason="it mounts")
def test_a_folder_that_is_unmounted_deletes_nothing(primary, type, source, watch, tmp_path):
    (source / "disk").mkdir()
    subprocess.run([program("bindfs"), write_tree(tmp_path / "disk", {"d": b"4"}), source / "disk"], check=True)
    try:
        process = watch(primary, type, "--delete", "--walk-every", "1s")
        eventually(lambda: "disk/d" in primary.live_keys(type))
    finally:
        subprocess.run(["fusermount", "-uz", source / "disk"], check=True)
    eventually(lambda: "no longer mounted" in process.log())
    assert "disk/d" in primary.live_keys(type)


@pytest.mark.long
def test_a_file_that_cannot_be_copied_holds_up_deletes_until_it_is_gone(primary, type, source, watch):
    process = watch(primary, type, "--delete", "--walk-every", "1s")
    (unnamable := source / os.fsdecode(b"\xff")).touch()
    eventually(lambda: "Not copied" in process.log())
    (source / "a").unlink()
    eventually(lambda: "Nothing deleted" in process.log())
    assert "a" in primary.live_keys(type)
    unnamable.unlink()
    assert_mirrored(primary, type, source)


def test_what_cannot_be_watched_is_refused(primary, type, source):
    for words in ([source / "a"], [source, "--dry-run"], ["s3://bucket"], [source, "--wait", "1"]):
        assert_one_line_error(primary.run("push", "--watch", words[0], type, *words[1:]), "--watch", status=2)
    assert_one_line_error(primary.run("push", "--watch", source, "absent"), "no type")
