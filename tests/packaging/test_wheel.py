import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.machine import ROOT, is_running, program, tree
from tests.support.up import running_up
from tests.support.waiting import eventually


@pytest.mark.long
def test_an_installed_wheel_replicates_the_standard_library(tmp_path):
    def run(*command, cwd=tmp_path, env=None):
        done = subprocess.run(command, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    uv = program(*map(str, ROOT.glob(".tools/uv-*")), "uv")
    run(uv, "build", "--wheel", "--out-dir", tmp_path, ROOT)
    run(uv, "export", "--frozen", "--no-dev", "--no-emit-project", "--no-hashes", "-o", tmp_path / "locked", cwd=ROOT)
    run(uv, "venv", "--python", sys.executable, "clean")
    run(uv, "pip", "install", "--python", "clean", "--constraint", "locked", *tmp_path.glob("*.whl"))
    geoblob, env = (
        tmp_path / "clean/bin/geoblob",
        {"GEOBLOB_DIR": str(tmp_path / "sites"), "PYTHONDONTWRITEBYTECODE": ""},
    )

    def not_plain_source(folder, names):
        return [
            name
            for name in names
            if name in ("site-packages", "__pycache__", "test") or Path(folder, name).is_symlink()
        ]

    source = tree(shutil.copytree(sysconfig.get_path("stdlib"), tmp_path / "stdlib", ignore=not_plain_source))
    assert len(source) > 500

    with running_up([geoblob, "up", "--push", "stdlib"], tmp_path / "output", env, cwd=tmp_path) as up:
        status = json.loads(run(geoblob, "status", "--json", env=env))
        here, there = status["types"]["upload"], status["secondaries"][0]["types"]["upload"]
        assert (here["checksummed_count"], here["checksum_failed_count"]) == (len(source), 0)
        assert (there["verified_count"], there["failed_count"]) == (len(source), 0)

        os.kill(up.pids["primary"], signal.SIGTERM)
        eventually(lambda: not is_running(up.pids["primary"]))
        run(geoblob, "pull", "upload", "copy", "--local", env=env)
    assert tree(tmp_path / "copy") == source
