"""`geoblob service`. systemd itself parses the unit, and the tests go by what it has understood."""

import os
import re
import signal
import subprocess
import sys

import pytest

from geoblob.host.children import spawn, stop
from geoblob.host.postgres_programs import program as postgres_program
from geoblob.host.systemd import unit_for
from shared.settings import Settings
from shared.wire.errors import GeoblobError
from tests.support.machine import (
    assert_one_line_error,
    descendants,
    free_port,
    geoblob,
    is_running,
    program,
    write_tree,
)
from tests.support.waiting import eventually

AWKWARD = 'my site 100%n $HOME ${USER} "ü" it\'s a\\b'


def verified(text, folder):
    """The unit's settings as systemd shows them, each as a list."""
    (file := folder / "geoblob.service").write_text(text)
    command = [program("systemd-analyze"), "verify", "--man=no", file]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, [line for line in result.stderr.splitlines() if "geoblob" in line]) == (0, [])
    dump = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"SYSTEMD_LOG_LEVEL": "debug"})
    settings = {}
    for name, value in re.findall(r"^\s+([\w ]+): (.*)$", dump.stdout, re.MULTILINE):
        settings.setdefault(name, []).append(value)
    return settings


def command_of(unit):
    """systemd shows it quoted for a shell, and turns `$$` into `$` only when it runs it."""
    [line] = unit["Command Line"]
    words = subprocess.check_output(["sh", "-c", rf"printf '%s\n' {line}"], text=True).splitlines()
    assert not any("$" in word.replace("$$", "") for word in words[1:])
    return [words[0], *(word.replace("$$", "$") for word in words[1:])]


def test_systemd_reads_awkward_paths_right_and_the_unit_has_no_secret(tmp_path):
    folder = write_tree(tmp_path / AWKWARD, {"geoblob.toml": b"site_token = 'hunter2'\nworkers = 2", "password": b"x"})
    secrets = {"GEOBLOB_DATABASE_URL": "postgresql://me:hunter2@127.0.0.1/db", "AWS_SECRET_ACCESS_KEY": "hunter2"}
    plain = {"GEOBLOB_DATABASE_PASSWORD_FILE": str(folder / "password"), "AWS_REGION": "eu-north-1"}
    flags = ["--admin-token", "hunter2", "--backup-to", "s3://b/p", "--lease", "1.5m", "--storage", folder / "disk"]
    result = geoblob("service", "--dir", folder, *flags, env=secrets | plain)
    assert "hunter2" not in result.stdout + result.stderr
    assert "GEOBLOB_ADMIN_TOKEN, GEOBLOB_DATABASE_URL, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY." in result.stderr

    unit = verified(result.stdout, tmp_path)
    assert command_of(unit) == [sys.executable, "-P", "-m", "geoblob", "serve", "--dir", str(folder)]
    plain |= {"GEOBLOB_BACKUP_TO": "s3://b/p", "GEOBLOB_LEASE": "90", "GEOBLOB_STORAGE": str(folder / "disk")}
    assert dict(each.split("=", 1) for each in unit["Environment"]) == plain
    assert unit["EnvironmentFile"] == ["/etc/default/geoblob"]
    assert sorted(each.rpartition(" (")[0] for each in unit["RequiresMountsFor"]) == [str(folder), str(folder / "disk")]


def test_the_program_may_have_an_awkward_path_too(tmp_path, monkeypatch):
    (python := tmp_path / "my 100%n $python").symlink_to(sys.executable)
    monkeypatch.setattr(sys, "executable", str(python))
    assert command_of(verified(unit_for(Settings.load(dir=tmp_path)).text, tmp_path))[0] == str(python)
    monkeypatch.setattr(sys, "executable", "/it's/python")
    with pytest.raises(GeoblobError, match="systemd cannot run"):
        unit_for(Settings.load(dir=tmp_path))


def test_a_line_break_cannot_add_a_line_to_the_unit(tmp_path):
    assert_one_line_error(geoblob("service", "--dir", tmp_path / "a\nUser=root"), "not printable", status=2)


@pytest.mark.long
def test_the_units_command_serves_and_its_signal_stops_postgresql_cleanly(tmp_path):
    folder = write_tree(tmp_path / AWKWARD, {"geoblob.toml": b"role = 'primary'\nworkers = 2"})
    unit = verified(geoblob("service", "--dir", folder, "--port", free_port()).stdout, tmp_path)
    assert (unit["KillMode"], unit["KillSignal"]) == (["mixed"], ["SIGTERM"])
    assert unit["EnvironmentFile"] == ["-/etc/default/geoblob"]

    variables = dict(each.split("=", 1) for each in unit["Environment"]) | {"PATH": os.defpath}
    process = spawn(command_of(unit), signal.SIGTERM, env=variables, cwd="/")
    try:
        eventually(lambda: geoblob("status", env={"GEOBLOB_DIR": str(folder)}).returncode == 0, 90)
        everything = descendants(process.pid)
    finally:
        stop(process, signal.SIGTERM)
    assert (process.returncode, list(filter(is_running, everything))) == (0, [])  # systemd would kill those
    control = subprocess.check_output([postgres_program("pg_controldata"), folder / "postgres"], env={"LC_ALL": "C"})
    assert re.search(rb"cluster state: +shut down\n", control)
