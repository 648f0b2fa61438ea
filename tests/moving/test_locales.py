"""A name's bytes give the same key, and a key the same bytes, in every locale."""

import os
import subprocess
import sys

import pytest

from tests.support.machine import GEOBLOB, program, tree, write_tree

FILES = {"café.txt": b"1", "日本/€": b"2", "z": b"3"}
LOCALES = {"latin1": {"LC_ALL": "en_US.ISO-8859-1"}, "ascii": {"LC_ALL": "POSIX"}}


@pytest.fixture(scope="module")
def compiled_locales(tmp_path_factory):
    folder = tmp_path_factory.mktemp("locales")
    subprocess.run([program("localedef"), "-i", "en_US", "-f", "ISO-8859-1", folder / "en_US.ISO-8859-1"], check=True)
    return folder


@pytest.fixture(params=["latin1", pytest.param("ascii", marks=pytest.mark.long)])
def run(request, compiled_locales, primary):
    """Runs a program in that locale, with none of Python's own help, and returns its output."""
    env = os.environ | primary.environment | {"GEOBLOB_URL": primary.url, "GEOBLOB_TOKEN": primary.token}
    env |= LOCALES[request.param] | {"LOCPATH": str(compiled_locales), "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    def run(*command):
        return subprocess.check_output(command, env=env, encoding="utf-8", timeout=60)

    assert run(sys.executable, "-c", "import sys; print(sys.getfilesystemencoding())") in ("iso8859-1\n", "ascii\n")
    return run


def test_push_does_not_garble_names_arguments_or_output(run, primary, type, tmp_path):
    source = write_tree(tmp_path / "søurce", FILES | {"naïve": b""})
    run(GEOBLOB, "push", source, f"{type}/à", "--exclude", "naï*")
    assert primary.contents(type) == {f"à/{name}": content for name, content in FILES.items()}
    assert run(GEOBLOB, "ls", f"{type}/à/日本").endswith(f"{type}/à/日本/€\n")


def test_the_python_client_does_not_garble_names(run, primary, type, tmp_path):
    script = """import sys, geoblob
type, source, copy, single = sys.argv[1:]
with geoblob.Client() as client:
    client.push(source, type, exclude=["na\\xefve"])
    client.pull(type, "", copy, delete=True)
    client.pull(type, "", copy, delete=True)
    client.pull(type, "z", single)
"""
    source, copy = write_tree(tmp_path / "søurce", FILES | {"naïve": b""}), write_tree(tmp_path / "çopy", {"ö": b""})
    run(sys.executable, "-c", script, type, source, copy, tmp_path / "øne")
    assert (primary.contents(type), tree(copy), (tmp_path / "øne").read_bytes()) == (FILES, FILES, b"3")


@pytest.mark.long
def test_adopt_export_and_pull_do_not_garble_names(run, primary, type, tmp_path):
    run(GEOBLOB, "adopt", write_tree(tmp_path / "søurce", FILES), f"{type}/à")
    run(GEOBLOB, "export", tmp_path / "éxport", f"{type}/à")
    run(GEOBLOB, "pull", f"{type}/à", tmp_path / "çopy")
    assert tree(tmp_path / "éxport" / type / "à") == tree(tmp_path / "çopy") == FILES
    subprocess.run([program("sha256sum"), "--quiet", "-c", "SHA256SUMS"], cwd=tmp_path / "éxport", check=True)
