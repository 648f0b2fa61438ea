import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from geoblob import Client, GeoblobError, add_remote, list_remotes
from tests.support.machine import assert_one_line_error, free_port, geoblob


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    return tmp_path / "geoblob/remotes.json"


def test_a_remote_is_added_used_listed_and_removed_and_its_token_is_never_shown(pair, primary, file):
    urls = f"{pair.secondary.url},{primary.url}"
    results = [
        geoblob("remotes", "add", "prod", urls, env={"GEOBLOB_TOKEN": primary.token}),
        status := geoblob("status", "--remote", "prod", "--json"),
        listed := geoblob("remotes", "--json"),
        geoblob("remotes", "list"),
    ]
    assert file.stat().st_mode & 0o777 == 0o600
    assert json.loads(status.stdout)["role"] == "primary"
    assert json.loads(listed.stdout) == [{"name": "prod", "urls": urls.split(","), "has_token": True, "ca_file": None}]
    results.append(geoblob("remotes", "remove", "prod", "--json"))
    assert [each.stderr for each in results if each.returncode or primary.token in each.stdout + each.stderr] == []
    assert primary.token not in file.read_text()
    assert_one_line_error(geoblob("status", env={"GEOBLOB_REMOTE": "prod"}), "no remote 'prod'", status=2)


def test_a_saved_token_goes_to_no_other_address(pair, primary, secondary, monkeypatch):
    add_remote("prod", primary.url, primary.token)
    with pytest.raises(GeoblobError, match="does not have"):
        Client(secondary.url, remote="prod")
    named = {"GEOBLOB_REMOTE": "prod"}
    assert_one_line_error(geoblob("status", "--url", secondary.url, env=named), "needs a token", status=2)
    assert_one_line_error(geoblob("status", env=named | {"GEOBLOB_URL": secondary.url}), "Unset", status=2)

    with pytest.raises(GeoblobError, match="--replace"):
        add_remote("prod", secondary.url)
    add_remote("prod", secondary.url, replace=True)
    with pytest.raises(GeoblobError, match="needs a token"):
        Client(remote="prod")


def test_a_flag_goes_before_a_remote_and_that_before_a_variable(pair, primary, secondary):
    add_remote("prod", f"{primary.url},{secondary.url}", primary.token)
    elsewhere = {"GEOBLOB_URL": f"127.0.0.1:{free_port()}", "GEOBLOB_TOKEN": "another"}
    assert geoblob("types", "--remote", "prod", "list", env=elsewhere).returncode == 0
    assert_one_line_error(geoblob("types", "--remote", "prod", "--token", "wrong"), "does not know that token")
    with Client(secondary.url, remote="prod") as one_of_them:
        assert one_of_them.status().role == "secondary"


def test_changes_at_the_same_time_are_all_kept():
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda n: add_remote(f"r{n}", "127.0.0.1:1"), range(16)))
    assert len(list_remotes()) == 16


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"a": {"urls": ["127.0.0.1:1"], "token": "s3cret",}}', "line 1"),
        ('{"a": {"urls": ["127.0.0.1:1"], "token": "s3cret word"}}', "a: token"),
        ('{"a": {"urls": ["127.0.0.1:1"], "tokn": "s3cret"}}', "a: tokn"),
        ('{"a": {"urls": ["http://me:s3cret@127.0.0.1"]}}', "password"),
    ],
)
def test_a_mistake_in_the_file_is_named_and_the_file_stays(file, text, cause):
    file.parent.mkdir()
    file.write_text(text)
    with pytest.raises(GeoblobError, match=cause) as caught:
        add_remote("b", "127.0.0.1:1")
    assert ("s3cret" in caught.value.detail, file.read_text()) == (False, text)


@pytest.mark.long
def test_a_remote_keeps_its_authority_from_any_folder(sites, pki, monkeypatch):
    site = sites.new("primary", tls_cert=pki.cert, tls_key=pki.key)
    site.url = site.url.replace("http", "https")
    site.start()
    add_remote("safe", site.url, site.token, ca_file=os.path.relpath(pki.ca))
    monkeypatch.chdir("/")
    with Client(remote="safe") as client:
        assert client.status().role == "primary"
    assert f"AWS_CA_BUNDLE={list_remotes()[0].ca_file}" in geoblob("s3-env", "--remote", "safe").stdout
    with pytest.raises(GeoblobError, match="--ca-file"):
        add_remote("bad", site.url, ca_file="/absent")
