"""`DIR/geoblob.toml`."""

import json
import re
import shutil
from pathlib import Path

import pytest

from geoblob.host.database import of_existing_site
from shared.settings import Settings
from shared.settings_file import admin_token_for
from shared.site_files import site_files_among
from shared.wire.errors import GeoblobError
from tests.support.machine import GEOBLOB, ROOT, assert_one_line_error, geoblob, tree, write_tree
from tests.support.up import running_up
from tests.support.waiting import eventually


def loaded(folder, content, **flags):
    write_tree(folder, {"geoblob.toml": content.encode() if isinstance(content, str) else content})
    return Settings.load(dir=folder, **flags)


def test_the_manuals_example(tmp_path):
    [example] = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/configuration.md").read_text(), re.DOTALL)
    settings = loaded(tmp_path, example)
    assert (settings.name, settings.workers, settings.trash_retention) == ("oslo", 2, 30 * 86_400)
    assert (settings.tls_cert, settings.backup_to) == (tmp_path / "tls/site.pem", Path("/backups/oslo"))


def test_flags_and_variables_win_over_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("GEOBLOB_WORKERS", "3")
    monkeypatch.setenv("GEOBLOB_FORWARD_WRITES", "false")
    monkeypatch.setenv("GEOBLOB_PORT", "tcp://127.0.0.1:8470")
    monkeypatch.setenv("GEOBLOB_ADMIN_TOKEN_FILE", str(write_tree(tmp_path, {"token": b"theirs"}) / "token"))
    content = 'lease = 5\nworkers = 2\nforward_writes = true\nport = 1\nadmin_token = "ours"\nsite_token = "ours"'
    settings = loaded(tmp_path, content, lease="9s")
    assert (settings.lease, settings.workers, settings.forward_writes, settings.port) == (9, 3, False, 1)
    assert [token.get_secret_value() for token in (settings.admin_token, settings.site_token)] == ["theirs", "ours"]


def test_every_setting_that_has_a_default_can_be_written(tmp_path):
    defaults = {
        name: value for name, value in Settings(dir=tmp_path).model_dump(mode="json").items() if value is not None
    }
    settings = loaded(tmp_path, "".join(f"{name} = {json.dumps(value)}\n" for name, value in defaults.items()))
    assert settings.model_fields_set == defaults.keys()
    assert settings.model_dump() == Settings(dir=tmp_path).model_dump()


@pytest.mark.parametrize(
    "content",
    [
        b'\xef\xbb\xbf# Z\xc3\xbcrich\r\nbackup_every = "2h"\r\n',
        b'backup_every = "2h"\r',
        "backup-every = 7200",
        "  Backup_Every='2 H'  # twice",
        'GEOBLOB_BACKUP_EVERY="120m"',
        "--backup-every = 7_200.0",
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    assert loaded(tmp_path, content).backup_every == 7200


def test_paths_start_at_the_file_and_a_secret_may_have_a_file_of_its_own(tmp_path):
    write_tree(tmp_path, {"keys/admin": b"from-file\r\n"})
    settings = loaded(
        tmp_path, 'storage = "b"\nca_file = "~/c"\nbackup_to = "S3://b/p/"\nadmin-token-file = "keys/admin"'
    )
    assert (settings.storage, settings.ca_file, settings.backup_to) == (tmp_path / "b", Path.home() / "c", "s3://b/p")
    assert settings.admin_token.get_secret_value() == admin_token_for(tmp_path) == "from-file"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('admin_tokn = "hunter2"', ["`admin_tokn`", "nearest is `admin_token`"]),
        ('password = "hunter2"', ["`password`", "`database_password`"]),
        ('AWS_SECRET_ACCESS_KEY = "hunter2"', ["as a variable"]),
        ("port = true", ["`port`", "whole number"]),
        ("port = 70000", ["`port`", "65535"]),
        ('no-migrate = "maybe"', ["`no-migrate`", "true or false"]),
        ("lease = [1]", ["`lease`", "duration"]),
        ("max_blob_size = 'lots'", ["`max_blob_size`", "size"]),
        ("role = 'leader'", ["`role`", "'primary' or 'secondary'"]),
        ("name = 'São Paulo'", ["`name`", "letters"]),
        ("tls_cert = 5", ["`tls_cert`", "text in quotes"]),
        ("admin_token = ['hunter2']", ["`admin_token`", "text in quotes"]),
        ("admin_token = 'hunter2 hunter2'", ["`admin_token`", "one word"]),
        ("admin_token = ''", ["`admin_token`", "empty"]),
        ("admin_token_file = 'hunter2'", ["`admin_token_file`", "No such file"]),
        ("admin_token_file = 'a'\nadmin_token = 'hunter2'", ["`admin_token_file` repeats `admin_token`"]),
        ("primary_url = 'http://me:hunter2@host'", ["`primary_url`", "password"]),
        ("port = 1\n\nsite_token = hunter2\n", ["line 3", "`site_token`", "quotes"]),
        ("port = 1\r\nsite_token = 'hunter2\r\n", ["line 2", "`site_token`"]),
        ("site_token = 'hunter2\nport = 1\nworkers = 2", ["line 1", "`site_token`"]),
        ("site_token: hunter2", ["line 1", "`site_token`", "key = "]),
        ("site_token = \u201chunter2\u201d", ["line 1", "straight quotes"]),
        ("port =\u00a01", ["line 1", "`port`", "no-break space"]),
        ("hunter2==", ["line 1"]),
        ("port = 1\nport = 2", ["line 2", "`port`", "twice"]),
        ("tls-key = 'a'\nTLS_KEY = 'b'", ["`TLS_KEY` repeats `tls-key`"]),
        ("[serve]\nadmin_token = 'hunter2'", ["`serve`", "heading"]),
        ("dir = '/elsewhere'", ["`dir`", "--dir"]),
        ("port = 1".encode("utf-16"), ["UTF-8"]),
    ],
)
def test_a_mistake_names_the_file_the_key_and_what_was_expected(tmp_path, content, words):
    with pytest.raises(GeoblobError) as caught:
        loaded(tmp_path, content)
    assert [word for word in (str(tmp_path / "geoblob.toml"), *words) if word not in caught.value.detail] == []
    assert "hunter2" not in caught.value.detail


@pytest.mark.parametrize(
    "command", ["serve", "up", "service", "check", "migrate", "export x", "adopt x upload", "backup create x"]
)
def test_each_command_stops_at_a_mistake(tmp_path, command):
    write_tree(tmp_path, {"geoblob.toml": b"wokers = 2"})
    assert_one_line_error(geoblob(*command.split(), "--dir", tmp_path), "`wokers`", "`workers`", status=2)


def test_a_site_of_a_pair_has_the_pairs_file_below_its_own(tmp_path):
    files = {"geoblob.toml": b"lease = 7\nworkers = 2", "primary/geoblob.toml": b"lease = 8\nname = 'oslo'"}
    write_tree(tmp_path, files | {"primary/postgres/x": b"", "secondary/x": b""})
    for settings in (of_existing_site(Settings.load(dir=tmp_path)), Settings.load(dir=tmp_path / "primary")):
        assert (settings.lease, settings.workers, settings.name) == (8, 2, "oslo")
    assert Settings.load(dir=tmp_path / "secondary").lease == 7
    with pytest.raises(GeoblobError, match="`storage` cannot be shared"):
        of_existing_site(loaded(tmp_path, "storage = 'one'"))
    tmp_path.chmod(0o1777)
    assert Settings.load(dir=tmp_path / "secondary").storage is None


def test_the_file_is_not_pushed_with_a_sites_folder(tmp_path):
    write_tree(tmp_path, files := {"role": b"primary 1\n", "geoblob.toml": b"", "mine": b""})
    assert site_files_among(str(tmp_path), files) == {"role", "geoblob.toml"}


@pytest.mark.long
def test_a_site_and_its_commands_need_only_the_folder(sites, tmp_path):
    site = sites.new("primary", storage=tmp_path / "disk")
    (file := site.dir / "geoblob.toml").write_text(
        "".join(f'{name} = "{value}"\n' for name, value in (site.settings | {"role": "primary"}).items())
    )
    file.chmod(0o644)
    site.settings = {"role": None}
    site.start()
    assert site.run_here("adopt", write_tree(tmp_path / "in", {"a": b"1"}), "upload").returncode == 0
    assert site.run_here("export", tmp_path / "out").returncode == 0
    assert site.contents() == tree(tmp_path / "out/upload") == {"a": b"1"}
    findings = json.loads(site.run_here("check", "--json").stdout)
    assert [finding["check"] for finding in findings if not finding["ok"]] == ["settings"]

    eventually((site.dir / "storage").exists)
    drill = shutil.copytree(site.dir, tmp_path / "drill")
    assert_one_line_error(geoblob("serve", "--dir", drill), "was copied or moved from", status=2)


@pytest.mark.long
def test_up_gives_each_site_its_settings(tmp_path):
    shared = b"admin_token = 'chosen'\npush = '../source'\nbackup_to = '../backups'\nworkers = 2"
    write_tree(tmp_path, {"pair/geoblob.toml": shared, "pair/primary/geoblob.toml": b"name = 'oslo'", "source/a": b"1"})
    with running_up([GEOBLOB, "up", "--dir", tmp_path / "pair"], tmp_path / "output", {}) as up:
        assert ("Pushed 1 file" in up.text, "chosen" in up.text) == (True, False)
        status = geoblob("status", "--json", env={"GEOBLOB_DIR": str(tmp_path / "pair"), "GEOBLOB_TOKEN": "chosen"})
        assert json.loads(status.stdout)["name"] == "oslo"
        eventually(lambda: len(json.loads(geoblob("backup", "list", "--dir", tmp_path / "pair", "--json").stdout)) == 2)
