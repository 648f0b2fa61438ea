import json
import os
import signal
import stat
import subprocess

import pytest

from tests.support.machine import GEOBLOB, descendants, geoblob, is_running, program, tree, write_tree
from tests.support.up import running_up
from tests.support.waiting import eventually


@pytest.mark.long
def test_up_from_first_start_to_one_after_a_failover(tmp_path):
    files = {"a": b"1", "dir/b": b""}
    source, output = write_tree(tmp_path / "source", files), tmp_path / "output"
    env = {"XDG_DATA_HOME": str(tmp_path / "data home")}

    with running_up([GEOBLOB, "up", "--push", source], output, env) as up:
        assert "Pushed 2 files" in up.text
        assert up.text.count("2 (100%)") == 2
        token = tmp_path / "data home/geoblob/primary/admin-token"
        assert stat.S_IMODE(token.stat().st_mode) == 0o600
        assert token.read_text().strip() not in up.text

        program("curl")
        curl = next(line for line in up.text.splitlines() if "curl" in line)
        answer = subprocess.run(f"{curl} --noproxy '*'", shell=True, capture_output=True, check=True)
        assert json.loads(answer.stdout)["types"]["upload"]["count"] == 2
        assert geoblob("status", env=env).returncode == 0
        assert "already at" in geoblob("migrate", "--role", "secondary", env=env).stdout
        assert geoblob("sites", "add", "never-started", env=env).returncode == 0

        everything = descendants(up.process.pid)
        os.killpg(up.process.pid, signal.SIGINT)  # as a terminal does on Ctrl-C
        assert up.process.wait(30) == 0
        assert len(everything) > 4
        assert [pid for pid in everything if is_running(pid)] == []

    with running_up([GEOBLOB, "up", "--push", source], output, env) as up:
        assert "Pushed 0 files (0 B), 2 unchanged." in up.text

        assert "primary follows it" in geoblob("promote", env=env).stdout
        assert json.loads(geoblob("status", "--json", env=env).stdout)["name"] == "secondary"
        assert "database of secondary" in geoblob("backup", "create", tmp_path / "backup", env=env).stdout
        assert json.loads(geoblob("check", "--role", "primary", "--json", env=env).stdout)[0]["site"] == "secondary"
    assert "primary_unreachable" not in token.with_name("serve.log").read_text()

    files["after the failover"] = b"2"
    with running_up([GEOBLOB, "up", "--push", write_tree(source, files)], output, env) as up:  # on other ports
        os.kill(up.pids["primary"], signal.SIGTERM)
        eventually(lambda: "named secondary has stopped" in output.read_text())
        assert geoblob("pull", "upload", tmp_path / "out", "--local", env=env).returncode == 0
        assert tree(tmp_path / "out") == files

        everything = descendants(up.process.pid)
        up.process.kill()
        eventually(lambda: not any(map(is_running, everything)))
