"""Clients that offer HTTP/2 or WebSocket over plain HTTP. uvicorn alone would drop their bodies."""

import os
import subprocess
from types import SimpleNamespace

import pytest
from starlette.requests import Request

from shared.settings import Settings
from shared.web.requests import body_of
from shared.wire.errors import GeoblobError
from tests.support.machine import program
from tests.support.raw_http import answer_on, connect, head, problem_on
from tests.support.sites import archive_of


@pytest.mark.parametrize(
    "headers", [["Expect:"], ["Expect: 100-continue"], ["Expect:", "Transfer-Encoding: chunked"]], ids=str
)
def test_curl_offering_http2_does_not_empty_a_blob(primary, type, tmp_path, headers):
    primary.client.put(type, "a", b"good")
    (tmp_path / "f").write_bytes(content := os.urandom(300_000))
    flags = [word for header in (*headers, f"Authorization: Bearer {primary.token}") for word in ("-H", header)]
    command = [program("curl"), "-fsS", "--noproxy", "*", "--http2", *flags, "-XPUT", "--data-binary", "@f"]
    subprocess.run([*command, f"{primary.url}/api/v1/blobs/{type}/a"], cwd=tmp_path, check=True, capture_output=True)
    assert primary.client.get(type, "a") == content


@pytest.mark.parametrize("protocol", ["h2c", "websocket"])
def test_an_offer_to_upgrade_costs_no_route_its_body_and_the_connection_goes_on(primary, type, protocol):
    def request(method, path, body, connection="Upgrade"):
        offer = (f"Connection: {connection}", f"Upgrade: {protocol}", f"Content-Length: {len(body)}")
        return head(method, path, primary.token, *offer) + body

    with connect(primary) as connection:
        connection.sendall(
            request("PUT", f"types/{type}", b'{"expire_after": 86400}')
            + request("POST", f"blobs/{type}", archive_of({"a": b"1"}))
            + request("GET", f"blobs/{type}/a", b"")
            + request("PUT", f"blobs/{type}/b", b"2", "close, Upgrade")
        )
        assert [answer_on(connection)[0] for _ in range(4)] == [200, 200, 200, 201]
    assert primary.contents(type) == {"a": b"1", "b": b"2"}
    assert primary.counts(type)["expire_after"] == 86400


def test_a_body_after_an_offer_is_never_taken_for_a_request(primary, type):
    primary.client.put(type, "kept", b"1")
    body = head("DELETE", f"blobs/{type}/kept", primary.token)
    offer = ("Connection: Upgrade", "Upgrade: h2c", f"Content-Length: {len(body)}", "Expect: 100-continue")
    with connect(primary) as connection:
        connection.sendall(head("PUT", f"blobs/{type}/a", primary.token, *offer))
        assert connection.recv(100).startswith(b"HTTP/1.1 100 ")
        connection.sendall(body)
        assert answer_on(connection)[0] == 201
    assert primary.contents(type) == {"a": body, "kept": b"1"}


@pytest.mark.parametrize(
    "request_", [b"CONNECT /healthz HTTP/1.1\r\n\r\n", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"\x16\x03\x01\x02\x00"]
)
def test_another_protocol_is_refused(primary, request_):
    with connect(primary) as connection:
        connection.sendall(request_)
        assert problem_on(connection) == (400, "bad_request")


async def test_a_body_that_differs_from_its_length_never_ends_normally():
    async def receive():
        return {"type": "http.request", "body": b"abc"}

    app = SimpleNamespace(state=SimpleNamespace(site=SimpleNamespace(settings=Settings())))
    request = Request({"type": "http", "app": app, "headers": [(b"content-length", b"4")]}, receive)
    with pytest.raises(GeoblobError, match="has 3 bytes"):
        [chunk async for chunk in body_of(request, 100, "A blob")]


JAVA = """
import java.io.ByteArrayInputStream;
import java.net.URI;
import java.net.http.*;

class Put {
    public static void main(String[] given) throws Exception {
        var bytes = "x".repeat(300000).getBytes();
        var client = HttpClient.newHttpClient();
        for (int n = 0; n < 4; n++) {
            var body = n < 2 ? HttpRequest.BodyPublishers.ofByteArray(bytes)
                : HttpRequest.BodyPublishers.ofInputStream(() -> new ByteArrayInputStream(bytes));
            var request = HttpRequest.newBuilder(URI.create(given[0] + n)).expectContinue(n % 2 == 1);
            request.header("Authorization", "Bearer " + given[1]).PUT(body);
            client.send(request.build(), HttpResponse.BodyHandlers.discarding());
        }
    }
}
"""


@pytest.mark.long
def test_javas_client_does_not_empty_a_blob(primary, type, tmp_path):
    (source := tmp_path / "Put.java").write_text(JAVA)
    subprocess.run([program("java"), source, f"{primary.url}/api/v1/blobs/{type}/", primary.token], check=True)
    assert primary.contents(type) == dict.fromkeys("0123", b"x" * 300_000)
