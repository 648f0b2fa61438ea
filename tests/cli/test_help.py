import os
import re
import shlex
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from geoblob.cli.commands import app_for
from tests.support.machine import GEOBLOB, program
from tests.support.sites import archive_of


def every_command(command, *words):
    yield words
    for word, each in getattr(command, "commands", {}).items():
        yield from every_command(each, *words, word)


def test_every_command_takes_h_and_its_help_shows_no_python_type():
    commands = [*every_command(typer.main.get_command(app_for()))]
    assert len(commands) > 50
    for words in commands:
        result = CliRunner().invoke(app_for(*words[:1]), [*words, "-h"], prog_name="geoblob", env={"COLUMNS": "200"})
        assert (result.exit_code, f"Usage: {' '.join(['geoblob', *words])} " in result.output) == (0, True), words
        assert re.findall(r"<[\w|\[\] ]+>|x[<>]=|: None\]", result.output) == [], words


def test_a_listing_imports_nothing_that_only_other_commands_need(primary):
    command = [sys.executable, "-X", "importtime", "-m", "geoblob", "ls", "upload"]
    env = os.environ | {"GEOBLOB_URL": primary.url, "GEOBLOB_TOKEN": primary.token}
    imported = set(subprocess.run(command, env=env, capture_output=True, text=True, check=True).stderr.split())
    assert "httpx" in imported
    assert imported & {"rich", "sqlalchemy", "geoblob.client.push", "geoblob.client.remotes"} == set()


@pytest.mark.long
def test_bash_completes_commands_flags_remotes_and_names(primary, type, tmp_path):
    primary.client.put_archive(type, archive_of(dict.fromkeys(["docs/a", "docs/b/c", "odd/$(x) y", "odd/z"], b"")))
    env = os.environ | {"XDG_CONFIG_HOME": str(tmp_path), "PATH": f"{os.path.dirname(GEOBLOB)}:{os.environ['PATH']}"}
    subprocess.run([GEOBLOB, "remotes", "add", "prod", primary.url, "--token", primary.token], env=env, check=True)

    def offers(line):
        words = line.split(" ")
        script = f"""eval "$(geoblob --show-completion)"
            COMP_WORDS=(geoblob {shlex.join(words)}) COMP_CWORD={len(words)}
            _geoblob_completion geoblob; printf '%s\\n' "${{COMPREPLY[@]}}" """
        result = subprocess.run([program("bash"), "--norc", "-c", script], env=env, capture_output=True, text=True)
        assert result.stderr == ""
        return result.stdout.split()

    assert offers("rem") == ["remotes"]
    assert offers("ls --fo") == ["--folders"]
    assert offers("du --remote p") == ["prod"]
    assert offers(f"mv --remote prod {type}/do") == [f"{type}/docs/", f"{type}/docs/a", f"{type}/docs/b/"]
    assert offers(f"rm --remote prod {type}/odd/") == [f"{type}/odd/", f"{type}/odd/z"]
    assert offers(f"ls --token {primary.token} --url {primary.url} up") == []
    assert offers("ls --remote absent up") == []
