"""Clients that go silent, or send too much. These tests also hold what we assume of uvicorn's insides."""

import os
import resource
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from geoblob.host import connection as connection_module
from tests.support.raw_http import answer_on, connect, head, problem_on, rest_of
from tests.support.sites import Sites, problem_of
from tests.support.waiting import eventually

LARGE = os.urandom(6 * 2**20)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def shorten_the_deadline():
    connection_module._HEAD_DEADLINE = 5


@pytest.fixture(scope="module")
def site(tmp_path_factory, postgres):
    with closing(Sites(tmp_path_factory.mktemp("impatient"), postgres)) as sites:
        site = sites.new("primary", silence_timeout="1s")
        site.sabotage = shorten_the_deadline
        site.start().client.put("upload", "large", LARGE)
        yield site


def all_at_once(*clients):
    with ThreadPoolExecutor(len(clients)) as threads:
        for outcome in [threads.submit(client) for client in clients]:
            outcome.result()


def trickle(connection, data, pieces):
    """The pauses are the slow client's own."""
    size = -(-len(data) // pieces)
    for start in range(0, len(data), size):
        connection.sendall(data[start : start + size])
        time.sleep(0.25)


def is_held_open(site, connection):
    """Whether the site's end is still established. A client that reads nothing cannot tell by itself."""
    ends = f":{site.port:04X} 0100007F:{connection.getsockname()[1]:04X} 01 "
    return ends in Path("/proc/net/tcp").read_text()


def memory_of(site):
    return int(Path(f"/proc/{site.process.pid}/statm").read_text().split()[1]) * resource.getpagesize()


@pytest.mark.long
@on_linux
def test_silence_ends_a_connection_in_every_phase_while_slow_clients_go_on(site):
    chunked = head("PUT", "blobs/upload/stalled", site.token, "Transfer-Encoding: chunked")
    status, download = head("GET", "status", site.token), head("GET", "blobs/upload/large", site.token)
    silent = {
        b"": b"",
        status[:-10]: b"HTTP/1.1 408",
        status: b"HTTP/1.1 200",
        status + b"\r\nGE": b"HTTP/1.1 200",
        head("PUT", "blobs/upload/refused", None, "Content-Length: 9") + b"part": b"HTTP/1.1 401",
        chunked + b"5;extension": b"HTTP/1.1 408",
        chunked + b"1\r\nx\r\n0\r\nTrailer: half": b"HTTP/1.1 408",
        download: b"HTTP/1.1 200",
        download + download: b"HTTP/1.1 200",
        head("GET", "status", None, "Long: " + "x" * 70_000): b"HTTP/1.1 431",
    }

    def go_silent(sent):
        with connect(site) as connection:
            connection.sendall(sent)
            eventually(lambda: not is_held_open(site, connection), 20)
            received = rest_of(connection)
        assert (received[:12], len(received) < len(LARGE)) == (silent[sent], True)

    def send_slowly():
        with connect(site) as connection:
            trickle(connection, head("PUT", "blobs/upload/slow", site.token, "Content-Length: 10"), 10)
            trickle(connection, b"0123456789", 10)
            assert answer_on(connection)[0] == 201

    def read_slowly():
        with connect(site, receive_buffer=2**16) as connection:
            connection.sendall(head("GET", "blobs/upload/large", site.token, "Connection: close"))
            start = b"".join(time.sleep(0.1) or connection.recv(2**15) for _ in range(40))
            assert (start + rest_of(connection)).endswith(LARGE)

    def pause_like_a_secondary_with_a_bandwidth_limit():
        token, blob = site.client.add_site("limited").token, site.client.checksum("upload", "large")
        with connect(site) as connection:
            connection.sendall(head("GET", f"replication/content/{blob.id}", token))
            time.sleep(4)
            assert answer_on(connection) == (200, LARGE)

    def wait_for_a_copy():
        response = site.http.put("blobs/upload/awaited?wait=1&timeout=4", content=b"")
        assert problem_of(response) == (504, "replication_timeout")

    def never_finish(start):
        with connect(site) as connection, pytest.raises(ConnectionError):
            connection.sendall(start)
            trickle(connection, b"x" * 80, 80)

    all_at_once(
        *(lambda sent=sent: go_silent(sent) for sent in silent),
        send_slowly,
        read_slowly,
        pause_like_a_secondary_with_a_bandwidth_limit,
        wait_for_a_copy,
        lambda: never_finish(status[:-2] + b"Endless: "),
        lambda: never_finish(head("PUT", "blobs/upload/refused", None, "Content-Length: 99")),
    )
    assert site.live_keys() == ["awaited", "large", "slow"]


@on_linux
def test_downloads_that_nobody_reads_hold_little_memory(primary, type):
    primary.client.put(type, "large", LARGE)
    assert primary.client.get(type, "large") == LARGE
    before = memory_of(primary)
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(primary)) for _ in range(100)]
        for connection in connections:
            connection.sendall(head("GET", f"blobs/{type}/large", primary.token))
        for connection in connections:
            assert len(connection.recv(2000, socket.MSG_WAITALL)) > 0
        assert primary.client.get(type, "large") == LARGE  # by now the others have stalled
        assert memory_of(primary) - before < 100 * 2**20


@pytest.mark.parametrize(
    "request_",
    [
        head("GET", "status", None, "Long: " + "x" * 2**20),
        head("GET", "status", None, "Never-Ending: " + "x" * 2**20)[:-4],
        head("GET", "status?" + "x" * 70_000),
        head("PUT", "blobs/upload/a", None, *(f"Geoblob-Meta-{n}: 1" for n in range(20_000))),
        b"\r\n" * 2**19,
    ],
    ids=["one header", "unfinished", "address", "many headers", "blank lines"],
)
def test_an_oversized_head_gets_431_before_authentication(primary, request_):
    with connect(primary) as connection:
        connection.sendall(request_)
        assert problem_on(connection) == (431, "headers_too_large")
        assert rest_of(connection) == b""


@pytest.mark.parametrize("end", [b"1;" + b"x" * 2**20, b"0\r\nTrailer: " + b"x" * 2**20], ids=["extension", "trailer"])
def test_oversized_chunk_framing_is_refused_and_stores_nothing(primary, type, end):
    with connect(primary) as connection:
        start = head("PUT", f"blobs/{type}/a", primary.token, "Transfer-Encoding: chunked")
        connection.sendall(start + b"1\r\nx\r\n" + end)
        assert problem_on(connection) == (431, "headers_too_large")
    eventually(lambda: not primary.temporary_files())
    assert primary.live_keys(type) == []


def test_a_trailer_is_not_taken_for_a_header(primary, type):
    with connect(primary) as connection:
        trailer = f"0\r\nAuthorization: Bearer {primary.token}\r\n\r\n".encode()
        connection.sendall(head("PUT", f"blobs/{type}/a", None, "Transfer-Encoding: chunked") + trailer)
        assert problem_on(connection) == (401, "unauthorized")


def test_pipelined_requests_do_not_pile_up(primary):
    with connect(primary) as connection:
        connection.sendall(head("GET", "types", primary.token) * 100)
        answers = rest_of(connection)
    assert 32 <= answers.count(b"HTTP/1.1 200") < 100
    assert answers.count(b"connection: close") == 1
