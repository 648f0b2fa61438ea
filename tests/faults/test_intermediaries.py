"""Redirects and the environment's proxies, for the client, the commands and a secondary's link.

Each proxy is on loopback, and no request goes further than it.
"""

import os
import threading
from contextlib import aclosing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from geoblob import Client, GeoblobError
from secondary_service.upstream import Upstream
from shared.intermediaries import proxy_for
from shared.settings import Settings
from tests.support.machine import assert_one_line_error, free_port, geoblob


@pytest.fixture(autouse=True)
def no_proxies_of_our_own(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def server():
    """Answers everything with its `status` and `location`."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.send_response_only(server.status)
            self.send_header("Location", server.location.format(path=self.path))
            self.end_headers()

        do_GET = do_CONNECT = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.address, server.location = f"127.0.0.1:{server.server_port}", ""
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


async def messages_for(url):
    """What the client says, and what a secondary says."""
    with pytest.raises(GeoblobError) as of_client, Client(url, "token") as client:
        client.types()
    async with aclosing(Upstream(url, "token", Settings())) as upstream:
        with pytest.raises(GeoblobError) as of_secondary:
            await upstream.changes(None, wait=False)
    assert of_secondary.value.code == "primary_unreachable"
    return of_client.value.detail, of_secondary.value.detail


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
async def test_a_redirect_is_reported_with_its_target(server, status):
    server.status, server.location = status, "https://me:secret@site.invalid/geoblob{path}"
    for message in await messages_for(f"http://{server.address}"):
        assert f"redirects to https://site.invalid/geoblob (HTTP {status})" in message


@pytest.mark.parametrize("location", ["/login?state=secret", "http://[", "https:", "\x1b[2J", "//xn--/", "mailto:a"])
async def test_an_odd_redirect_is_one_printable_line(server, location):
    server.status, server.location = 302, location
    for message in await messages_for(f"http://{server.address}"):
        assert (message.isprintable(), "secret" in message) == (True, False)


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("status", [None, 407, 502], ids=["down", "407", "502"])
async def test_a_failing_proxy_is_named_without_its_password(server, monkeypatch, scheme, status):
    server.status, address = status, server.address if status else f"127.0.0.1:{free_port()}"
    monkeypatch.setenv(f"{scheme}_proxy", f"http://me:secret@{address}")
    for message in await messages_for(f"{scheme}://site.invalid"):
        assert f"the proxy http://{address}" in message
        assert str(status or "refused") in message
        assert "secret" not in message


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("socks5://me:secret@127.0.0.1:1", "socks5://127.0.0.1:1"),
        ("ftp://me:secret@127.0.0.1:1", "ftp://127.0.0.1:1"),
        ("http://me:secret/1@127.0.0.1:1", "all_proxy"),
        ("http://127.0.0.1:1/secret@127.0.0.1:1", "all_proxy"),
        ("http://", "all_proxy"),
    ],
)
async def test_a_proxy_that_cannot_be_used_is_named_without_its_password(monkeypatch, value, words):
    monkeypatch.setenv("ALL_PROXY", value)
    for message in await messages_for("http://site.invalid"):
        assert (words in message, "secret" in message) == (True, False)


def test_no_proxy_with_ipv6_entries_is_no_traceback(primary, proxy):
    site = {"GEOBLOB_URL": "http://site.invalid", "GEOBLOB_TOKEN": primary.token, "no_proxy": "[::1],fe80::/10"}
    assert geoblob("status", "--json", env=site | {"http_proxy": proxy.aim_at(primary.url)}).stdout.startswith("{")
    down = f"http://127.0.0.1:{free_port()}"
    assert_one_line_error(geoblob("status", "--url", "https://site.invalid", env=site | {"https_proxy": down}), down)


@pytest.mark.parametrize(
    ("no_proxy", "url", "is_direct"),
    [
        ("[fd00::1],fe80::/10", "http://[fd00::1]:8470", True),
        ("fd00::1", "http://[fd00::1]:8470", True),
        ("a, .invalid", "http://site.invalid", True),
        ("site.invalid:8470", "http://site.invalid:8470", True),
        ("http://site.invalid", "http://site.invalid", True),
        ("a,*", "http://site.invalid", True),
        ("", "http://localhost:8470", True),
        ("site.invalid:1,ite.invalid", "http://site.invalid:8470", False),
    ],
)
def test_no_proxy_names_a_site_in_the_usual_ways(monkeypatch, no_proxy, url, is_direct):
    monkeypatch.setenv("http_proxy", "127.0.0.1:1")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert proxy_for(url) == (None if is_direct else "http://127.0.0.1:1")
