import json
import os
import pty
import shlex
import signal
import subprocess
from contextlib import suppress

import pytest

from geoblob.host.children import spawn, stop
from shared.wire.replication import SMALL_BLOB
from tests.support.machine import GEOBLOB, assert_one_line_error, free_port, geoblob, tree, write_tree
from tests.support.sites import archive_of


def test_push_and_pull_give_the_same_tree(pair, primary, secondary, type, tmp_path):
    files = {"a.txt": b"a", "a/b": b"", "a-b": b"c", "deep/é/f g": b"d", "large": os.urandom(SMALL_BLOB + 1)}
    source = write_tree(tmp_path / "source", files)
    pushed = primary.run("push", f"{source}/", f"{type}/in/")
    assert (pushed.returncode, pushed.stdout, pushed.stderr) == (0, "Pushed 5 files (4.0 MiB).\n", "")
    assert primary.run("status", "--wait", "--timeout", "1m").returncode == 0

    assert secondary.run("pull", f"{type}/in", tmp_path / "out", "--local").returncode == 0
    assert tree(tmp_path / "out") == files
    for name in files:
        assert (tmp_path / "out" / name).stat().st_mtime_ns // 1000 == (source / name).stat().st_mtime_ns // 1000

    (source / "a.txt").write_bytes(b"b")
    again = json.loads(primary.run("push", source, f"{type}/in", "--json").stdout)
    assert again.items() >= {"copied": 1, "bytes": 1, "unchanged": 4, "failures": []}.items()


def test_one_file_up_and_down(primary, type, tmp_path):
    file = write_tree(tmp_path, {"report.txt": b"text"}) / "report.txt"
    for prefix in ("", "docs", "named/report.txt"):
        primary.client.push(file, type, prefix)
    assert [blob.key for blob in primary.client.blobs(type)] == ["docs/report.txt", "named/report.txt", "report.txt"]
    primary.client.pull(type, "docs/report.txt", tmp_path / "out/copy.txt")
    primary.client.pull(type, "docs/report.txt", tmp_path / "out")
    assert tree(tmp_path / "out") == {"copy.txt": b"text", "report.txt": b"text"}


def test_progress_bars_go_to_a_terminal(primary, type, tmp_path):
    ours, theirs = pty.openpty()
    command = [GEOBLOB, "push", write_tree(tmp_path, {"a": b"a"}), type, "--url", primary.url, "--token", primary.token]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as push:
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while chunk := terminal.read(4096):
                shown += chunk
        assert b"Pushing 1 file" in shown
        assert push.stdout.read() == b"Pushed 1 file (1 B).\n"


def test_ls_and_rm(primary, type):
    primary.client.put_archive(type, archive_of(dict.fromkeys(["[red]a:smile:", "dir/b", "dir/c"], b"abc")))
    lines = primary.run("ls", type).stdout.splitlines()
    assert [line.split()[-1] for line in lines] == [f"{type}/{key}" for key in ("[red]a:smile:", "dir/b", "dir/c")]
    assert [blob["key"] for blob in json.loads(primary.run("ls", f"{type}/dir", "--json").stdout)] == ["dir/b", "dir/c"]

    assert_one_line_error(primary.run("rm", f"{type}/dir"), "--recursive")
    assert primary.run("rm", f"{type}/[red]a:smile:").stdout == "Moved 1 blob to the trash.\n"
    assert primary.run("rm", f"{type}/dir", "--recursive").stdout == "Moved 2 blobs to the trash.\n"
    assert json.loads(primary.run("ls", type, "--json").stdout) == []
    assert_one_line_error(primary.run("restore", f"{type}/dir"), "--recursive")


def test_status_has_a_table_for_each_site(pair, primary, type):
    primary.client.put(type, "key", bytes(2048))
    shown = primary.run("status", "--wait")
    assert shown.returncode == 0
    assert "secondary: healthy" in shown.stdout
    assert [line.split()[1:] for line in shown.stdout.splitlines() if line.startswith(type)] == [
        ["1", "2.0", "KiB", "0", "0", "1", "(100%)"],
        ["1", "2.0", "KiB", "1", "0", "0", "1", "(100%)"],
    ]
    assert json.loads(pair.secondary.run("status", "--json").stdout)["types"][type]["verified_count"] == 1


def test_types(primary):
    assert primary.run("types", "add", "wiki").stdout == "Replication of wiki is on.\n"
    flags_first = geoblob("types", "--url", primary.url, "--token", primary.token, "disable", "wiki")
    assert flags_first.stdout == "Replication of wiki is off.\n"
    assert primary.run("types", "add", "wiki").stdout == "Replication of wiki is off.\n"
    assert ["wiki", "off", "never"] in [line.split() for line in primary.run("types").stdout.splitlines()]
    assert_one_line_error(primary.run("types", "enable", "wikki"), "no type")


@pytest.mark.long
def test_sites_add_prints_the_command_that_starts_the_secondary(sites, tmp_path):
    primary = sites.new("primary").start()
    primary.client.put("upload", "key", b"x")
    variable, _, *arguments = shlex.split(primary.run("sites", "add", "berlin").stdout.splitlines()[-1])
    assert_one_line_error(primary.run("status", "--wait", "--timeout", "0.1s"), "berlin")

    env = os.environ | dict([variable.split("=")], GEOBLOB_PORT=str(free_port()))
    berlin = spawn([GEOBLOB, *arguments], signal.SIGTERM, env=env, cwd=tmp_path)
    try:
        [report] = primary.client.wait_until_verified(60).secondaries
    finally:
        stop(berlin, signal.SIGTERM)
    assert (report.name, report.types["upload"].verified_count, berlin.returncode) == ("berlin", 1, 0)
    assert "berlin" in primary.run("sites").stdout
    assert primary.run("sites", "rm", "berlin").returncode == 0
    assert primary.client.sites() == []


def test_errors_are_one_line(primary, secondary, type, tmp_path):
    write_tree(tmp_path, {"a": b"a"})
    nowhere = f"127.0.0.1:{free_port()}"
    assert_one_line_error(geoblob("status"), "geoblob up", status=2)
    assert_one_line_error(geoblob("status", "--url", primary.url), "--token", status=2)
    assert_one_line_error(primary.run("status", "--url", nowhere), "Cannot reach", nowhere)
    assert_one_line_error(primary.run("status", "--token", "wrong"), "does not know that token")
    assert_one_line_error(primary.run("status", "--wait", "--timeout", "soon"), "--timeout", status=2)
    assert_one_line_error(primary.run("push", tmp_path / "absent", type), "No such file")
    assert_one_line_error(primary.run("push", tmp_path, "absent"), "geoblob types add absent")
    assert_one_line_error(secondary.run("push", tmp_path, "upload"), primary.url)
    assert_one_line_error(primary.run("pull", f"{type}/absent", tmp_path), "no blob")
    assert_one_line_error(primary.run("ls", "./folder"), "TYPE", status=2)
