"""Public types: what anyone may read, and what stays closed."""

import os
import subprocess
import sys
import zipfile

import httpx
import pytest

from tests.support.browser import chromium, sign_in
from tests.support.clocks import now
from tests.support.machine import program, write_tree
from tests.support.sites import problem_of


def visit(site, path, method="GET", **options):
    return httpx.request(method, f"{site.url}/{path}", trust_env=False, **options)


def run(*command, **options):
    done = subprocess.run(command, env={"PATH": os.environ["PATH"]}, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def public(primary, type):
    return primary.client.change_type(type, public=True).name


def test_only_live_blobs_of_that_type_are_public(pair, primary, public):
    primary.client.change_type(public, versioning=True)
    old, before = primary.client.put(public, "d/file", b"secret"), now().isoformat()
    primary.client.put(public, "d/file", b"live", metadata={"note": "secret"})
    primary.client.put(public, "pages/index.html", b"<p>")
    primary.client.put(public, "secret", b"secret")
    primary.client.delete(public, "secret")
    primary.client.put("upload", public, b"secret")
    primary.client.put_type(public)
    pair.settle()
    for site in pair:
        answer = visit(site, f"{public.replace('_', '-')}/d/file?cache=1")
        assert (answer.content, "secret" in str(answer.headers)) == (b"live", False)
        page = visit(site, f"{public}/pages", follow_redirects=True)
        assert (page.url.path, page.headers["content-type"], page.text) == (f"/{public}/pages/", "text/html", "<p>")
        assert problem_of(visit(site, f"{public}/d/")) == (404, "not_found")

        queries = (f"version={old.id}", f"versionId={old.id}", f"as_of={before}", "tagging")
        closed = [f"{public}/d/file?{query}" for query in queries]
        closed += [public + rest for rest in ("", "/", "?list-type=2", "/?list-type=2", "?versions", "/secret")]
        closed += [f"upload/{public}", f"{public}/%2E%2E/upload/{public}"]
        closed += [f"api/v1/{route}/{public}" for route in ("blobs", "versions", "trash", "checksums")]
        for path in [*closed, f"api/v1/blobs/{public}/d/file"]:
            assert visit(site, path).status_code in (401, 403, 404, 422), path
        assert {visit(site, f"{public}/d/file", method).status_code for method in ("PUT", "DELETE")} == {403}

    primary.client.change_type(public, public=False)
    pair.settle()
    assert {visit(site, f"{name}/d/file").status_code for site in pair for name in (public, "no-such-type")} == {403}


@pytest.mark.long
def test_pip_installs_at_both_sites(pair, primary, public, tmp_path):
    wheel = "demo-1.0+local-py3-none-any.whl"
    folder = write_tree(tmp_path / "index", {"simple/demo/index.html": f'<a href="../../{wheel}">{wheel}</a>'.encode()})
    with zipfile.ZipFile(folder / wheel, "w") as archive:
        archive.writestr("demo.py", "ANSWER = 42")
        archive.writestr("demo-1.0+local.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1.0+local\n")
        archive.writestr("demo-1.0+local.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("demo-1.0+local.dist-info/RECORD", "")
    primary.client.push(folder, public, wait=1)
    for site in pair:
        options = ["--isolated", "--no-cache-dir", "--disable-pip-version-check", "--target", tmp_path / site.role]
        run(sys.executable, "-m", "pip", "install", *options, "--index-url", f"{site.url}/{public}/simple", "demo")
        assert (tmp_path / site.role / "demo.py").read_text() == "ANSWER = 42"


@pytest.mark.long
def test_apt_updates_and_downloads_at_both_sites(pair, primary, public, tmp_path):
    control = b"Package: demo\nVersion: 1.0+b1~rc1\nArchitecture: all\nMaintainer: geoblob\nDescription: demo\n"
    (folder := tmp_path / "repository").mkdir()
    run(program("dpkg-deb"), "--build", write_tree(tmp_path / "demo", {"DEBIAN/control": control}), folder)
    [package] = folder.iterdir()
    index = subprocess.run([program("dpkg-scanpackages"), "."], cwd=folder, capture_output=True, check=True).stdout
    primary.client.push(write_tree(folder, {"Packages": index}), public, wait=1)
    for site in pair:
        root = tmp_path / site.role
        settings = f'Dir "{root}"; Dir::State::status "{root}/status"; APT::Sandbox::User "root";'
        source = f"deb [trusted=yes] {site.url}/{public} ./"
        write_tree(root, {"apt.conf": settings.encode(), "etc/apt/sources.list": source.encode(), "status": b""})
        for name in ("var/lib/apt/lists/partial", "var/cache/apt/archives/partial", "etc/apt/preferences.d"):
            (root / name).mkdir(parents=True)
        apt = ["env", f"APT_CONFIG={root}/apt.conf", program("apt-get")]
        for _ in range(2):  # the second asks whether the index has changed
            run(*apt, "update", "--error-on=any")
        run(*apt, "download", "demo", cwd=root)
        assert (root / package.name).read_bytes() == package.read_bytes()


@pytest.mark.long
def test_a_public_page_cannot_act_as_the_dashboard(primary, public):
    script = "document.title = 'ran'; fetch('/api/v1/tokens')"
    html = (
        f"<title>inert</title><script>{script}</script><iframe src=/></iframe><form action=/logout method=post><button>"
    )
    primary.client.put(public, "index.html", html.encode())
    with chromium() as browser:
        sign_in(page := browser.new_page(), primary)
        answered = []
        page.on("response", lambda response: answered.append(response.url))
        page.goto(f"{primary.url}/{public}/")
        page.get_by_role("button").click()
        assert (page.title(), page.evaluate("origin")) == ("inert", "null")
        assert not [url for url in answered if url.endswith(("/tokens", "/logout"))]
        assert all("Sign out" not in frame.content() for frame in page.frames[:1])
