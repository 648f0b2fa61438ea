"""A secret that is given but unusable is an error, and never gives way to a default one."""

import pytest

from geoblob import Client, GeoblobError
from shared.environment import secret_in_variable
from shared.settings import SECRETS, Settings
from tests.support.machine import assert_one_line_error, geoblob, write_tree

UNUSABLE = [
    (b"", "empty"),
    (b"\xef\xbb\xbf \r\n\r\n", "empty"),
    ("hunter2\r\n".encode("utf-16"), "UTF-8"),
    ("hunter2".encode("utf-16-le"), "UTF-8"),
    (b"# the token\nhunter2\n", "one line"),
]


@pytest.fixture
def on_disk(primary, tmp_path):
    """The variables with which a command finds the site's admin token on disk."""
    write_tree(tmp_path, {"url": primary.url.encode(), "admin-token": primary.token.encode(), "empty": b"\n"})
    return {"GEOBLOB_DIR": str(tmp_path)}


def test_an_empty_token_does_not_become_the_admin_token(on_disk, tmp_path, monkeypatch):
    assert geoblob("tokens", env=on_disk).returncode == 0
    for variable, value in (("TOKEN_FILE", str(tmp_path / "empty")), ("TOKEN_FILE", ""), ("TOKEN", "")):
        result = geoblob("tokens", env=on_disk | {f"GEOBLOB_{variable}": value})
        assert_one_line_error(result, f"GEOBLOB_{variable} ", "empty", status=2)
    for flag in ("--token", "--url"):
        assert_one_line_error(geoblob("tokens", flag, "", env=on_disk), flag, "empty", status=2)
    monkeypatch.setenv("GEOBLOB_DIR", str(tmp_path))
    with pytest.raises(GeoblobError, match="empty"):
        Client(token="")


@pytest.mark.parametrize("name", SECRETS)
@pytest.mark.parametrize(("content", "cause"), UNUSABLE)
def test_an_unusable_file_does_not_become_a_sites_default(monkeypatch, tmp_path, name, content, cause):
    monkeypatch.setenv(variable := f"GEOBLOB_{name.upper()}_FILE", str(write_tree(tmp_path, {"f": content}) / "f"))
    with pytest.raises(GeoblobError, match=f"{variable}.*{cause}") as caught:
        Settings.load()
    assert "hunter2" not in caught.value.detail


@pytest.mark.parametrize("content", [b"two words", b"\xef\xbb\xbftwo words\r\n", b"\n\n  two words \t\n\n"])
def test_a_secret_file_as_people_save_it(monkeypatch, tmp_path, content):
    monkeypatch.setenv("SECRET_FILE", str(write_tree(tmp_path, {"f": content}) / "f"))
    assert secret_in_variable("SECRET") == "two words"
