import re
import signal
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime
from urllib.parse import quote

import httpx
import pytest
from playwright.sync_api import expect

from geoblob.host.children import spawn, stop
from tests.dashboard.downloads import download
from tests.support.browser import sign_in
from tests.support.buckets import on_s3
from tests.support.damage import flip_a_byte
from tests.support.machine import ROOT, free_port, program
from tests.support.waiting import eventually

pytestmark = pytest.mark.long

KEY = "a folder/50% c%2Fd+e#é.txt"
MANUAL = (ROOT / "docs/security.md").read_text()


@pytest.fixture
def certificates(tmp_path):
    """The folder in which the manual's commands have made them."""
    [commands] = re.findall(r"```sh\n(openssl .*?)```", MANUAL, re.DOTALL)
    program("openssl")
    commands = commands.replace("DNS:first.example", "IP:127.0.0.1")
    subprocess.run(["sh", "-ec", commands], cwd=tmp_path, check=True, capture_output=True)
    return tmp_path


@contextmanager
def nginx(site, folder, port, prefix):
    [server] = re.findall(r"```nginx\n(.*?)```", MANUAL, re.DOTALL)
    here = {"listen 443": f"listen 127.0.0.1:{port}", "8470": site.port, "/etc/geoblob": folder}
    if prefix:
        here |= {"location /": f"location {prefix}/", "8470": f"{site.port}/"}
    server = re.sub("|".join(here), lambda found: str(here[found[0]]), server)
    temporary = " ".join(f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    config = f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {temporary} {server} }}"
    (folder / "nginx.conf").write_text(config)
    command = [program("nginx", "/usr/sbin/nginx"), "-p", folder, "-c", "nginx.conf", "-e", "errors"]
    process = spawn(command, signal.SIGTERM)
    try:
        yield
    finally:
        stop(process, signal.SIGTERM)


def is_up(url):
    try:
        return httpx.get(f"{url}/healthz", verify=False, trust_env=False).is_success
    except httpx.TransportError:
        return False


def use_every_page(page, site, url):
    """Signs in, and leaves the page signed out. No request may leave the site's address."""
    eventually(lambda: is_up(url))
    requested, notice, saved = [], page.get_by_role("status"), (KEY.partition("/")[2], b"content")
    page.on("request", lambda request: requested.append(request.url))
    blob = f"{url}/api/v1/blobs/upload/{quote(KEY)}"
    site.http.put(blob, content=b"content").raise_for_status()

    sign_in(page, site, "/blobs?q=folder", url=url)
    [cookie] = page.context.cookies()
    assert (cookie["secure"], cookie["path"]) == (url.startswith("https"), httpx.URL(url).path)
    page.get_by_role("link", name=f"upload/{KEY}").click()
    assert download(page.locator("main")) == saved
    page.get_by_role("button", name="Reverify").click()
    expect(notice).to_have_text(f"upload/{KEY} will be read again.")

    site.http.delete(blob).raise_for_status()
    page.get_by_role("link", name="Show it in the trash").click()
    assert download(page.locator("main")) == saved
    page.get_by_role("link", name="a folder").click()
    page.get_by_role("button", name="Restore folder").click()
    expect(notice).to_have_text("Restored upload/a folder/: 1 blob.")

    before = datetime.now(UTC)
    site.http.put(blob, content=b"overwritten").raise_for_status()
    page.get_by_role("link", name="Restore to a time").click()
    page.get_by_label("Time, in UTC").fill(before.isoformat())
    page.get_by_role("button", name="Preview").click()
    page.get_by_role("button", name="Restore to this time").click()
    expect(page.get_by_role("link", name="Preview the undo")).to_be_visible()
    page.get_by_role("link", name=KEY).click()
    assert download(page.get_by_role("region", name="History")) == saved

    for name, heading in (("Failures", "Failures"), ("Overview", re.compile("no copies|verified"))):
        page.get_by_role("link", name=name).click()
        expect(page.get_by_role("heading", level=1)).to_have_text(heading)
    page.get_by_role("link", name="API").click()
    expect(page.get_by_text("List Blobs")).to_be_visible()
    page.goto(f"{url}/no/such/page")
    page.get_by_role("link", name="Go to the overview").click()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.context.cookies() == []
    assert [each for each in requested if not each.startswith((f"{url}/", "data:"))] == []


def test_over_tls(page, sites, certificates):
    site = sites.new("primary").launch(tls_cert=certificates / "site.pem", tls_key=certificates / "site.key")
    use_every_page(page, site, site.url.replace("http", "https"))


@pytest.mark.parametrize("prefix", ["", "/geoblob"])
def test_behind_nginx_as_the_manual_configures_it(page, sites, certificates, prefix):
    url = f"https://127.0.0.1:{(port := free_port())}{prefix}"
    site = sites.new("primary").start(public_url=url)
    with nginx(site, certificates, port, prefix):
        use_every_page(page, site, url)
        sign_in(page, site, url=url)
        site.stop()
        expect(page.get_by_text("This site is not answering")).to_be_visible()
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("status")).to_contain_text("You are still signed in.")


@on_s3
def test_on_s3(page, sites):
    primary, secondary = pair = sites.pair()
    use_every_page(page, primary, primary.url)
    pair.settle()
    [blob] = primary.client.blobs("upload")
    sign_in(page, primary)
    page.get_by_role("button", name="Pause").click()
    eventually(lambda: secondary.status()["paused"])
    flip_a_byte(secondary.file_of(blob))

    sign_in(page, secondary)
    page.get_by_role("button", name="Reverify all").click()
    page.get_by_role("link", name="Failures").click()
    page.get_by_role("link", name=f"upload/{KEY}").click()
    expect(page.locator(".heading .badge")).to_have_text("failed")
    primary.client.control_site("secondary", paused=False)
    expect(page.locator(".heading .badge")).to_have_text("verified")
    assert download(page.locator("main"))[1] == b"content"
