import pytest

from shared.settings import Settings
from shared.wire.errors import GeoblobError
from tests.support.machine import ROOT


def test_a_flag_beats_a_variable_which_beats_a_file(monkeypatch, tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbffrom-file\r\n")
    monkeypatch.setenv("GEOBLOB_ADMIN_TOKEN_FILE", str(tmp_path / "token"))
    assert Settings.load().admin_token.get_secret_value() == "from-file"
    monkeypatch.setenv("GEOBLOB_ADMIN_TOKEN", "from-variable")
    assert Settings.load(admin_token=None).admin_token.get_secret_value() == "from-variable"
    assert Settings.load(admin_token="from-flag").admin_token.get_secret_value() == "from-flag"


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("lease", "90", 90),
        ("lease", "1.5m", 90),
        ("lease", "7d", 604_800),
        ("port", "tcp://10.96.0.7:8470", None),
        ("max_blob_size", "10MiB", 10 * 2**20),
        ("max_blob_size", "10 MB", 10_000_000),
        ("primary_url", "host:8470/", "http://host:8470"),
        ("primary_url", "https://host/geoblob/", "https://host/geoblob"),
    ],
)
def test_values_as_people_type_them(name, text, value):
    assert getattr(Settings.load(**{name: text}), name) == value


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("lease", "soon"),
        ("lease", "0s"),
        ("primary_url", "ftp://h"),
        ("primary_url", "http://u:secret@h"),
        ("admin_token", "secret word"),
        ("storage", "gs://bucket"),
        ("port", "70000"),
    ],
)
def test_a_bad_value_names_its_flag_and_shows_no_secret(name, text):
    with pytest.raises(GeoblobError) as caught:
        Settings.load(**{name: text})
    assert f"--{name.replace('_', '-')} " in caught.value.detail
    assert "secret" not in caught.value.detail


def test_the_manual_has_every_setting():
    manual = (ROOT / "docs/configuration.md").read_text()
    assert [name for name in Settings.model_fields if f"`GEOBLOB_{name.upper()}`" not in manual] == []
