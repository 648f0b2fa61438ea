import gzip
import hashlib
import os
from contextlib import aclosing, closing
from pathlib import Path

import pytest

from secondary_service.upstream import Upstream
from shared.settings import Settings
from shared.wire.errors import GeoblobError
from shared.wire.replication import SMALL_BLOB
from tests.support.buckets import on_both_stores
from tests.support.s3_clients import boto, new_keys, refused
from tests.support.waiting import eventually


def compress(exchange, proxy):
    exchange.body = [gzip.compress(b"".join(exchange.body), 1)]
    exchange.headers |= {"content-encoding": "gzip", "content-length": len(exchange.body[0])}


def truncate(exchange, proxy):
    body = b"".join(exchange.body)
    exchange.body = [body[: len(body) // 2]]


def truncate_unnoticeably(exchange, proxy):
    truncate(exchange, proxy)
    exchange.headers["content-length"] = len(exchange.body[0])


def stall(exchange, proxy):
    def first_byte_only(chunks):
        yield next(chunks)[:1]
        proxy.closing.wait(10)

    exchange.body = first_byte_only(exchange.body)


def answer_with_html(exchange, proxy):
    exchange.status, exchange.headers, exchange.body = 200, {"content-type": "text/html"}, [b"<html>Log in</html>"]


def flip_a_bit(exchange, proxy):
    body = bytearray(b"".join(exchange.body))
    body[-1] ^= 1
    exchange.body = [body]


def sockets_of(site):
    descriptors = Path(f"/proc/{site.process.pid}/fd")
    return sum(path.is_socket() for path in descriptors.iterdir()) if descriptors.exists() else 0


@pytest.mark.long
def test_a_proxy_spoils_the_feed_and_the_content(sites, proxy):
    primary, secondary = pair = sites.pair(through=proxy, silence_timeout="1s")
    contents = {}
    for fault in (compress, truncate, truncate_unnoticeably, stall, answer_with_html, flip_a_bit):
        spoiled = set()

        def rule(exchange, fault=fault, spoiled=spoiled):
            """Spoils the first page with news, the first batch, and the first large blob."""
            kind = (exchange.route, bool(exchange.request_body))
            if exchange.route == "changes":
                exchange.body = iter([body := b"".join(exchange.body)])
                if fault.__name__.encode() not in body:
                    return
            if exchange.route in ("changes", "content") and kind not in spoiled:
                spoiled.add(kind)
                fault(exchange, proxy)

        proxy.rule = rule
        for size in (1000, SMALL_BLOB + 1):
            key = f"{fault.__name__}/{size}"
            contents[key] = os.urandom(size)
            primary.client.put("upload", key, contents[key])
        pair.settle()
        assert len(spoiled) == 3

    assert {blob.key: secondary.file_of(blob).read_bytes() for blob in pair.assert_same_blobs()} == contents
    assert len(secondary.blob_files()) == len(contents)
    eventually(lambda: secondary.client.status().healthy and not secondary.temporary_files())


@pytest.mark.long
def test_a_proxy_that_keeps_failing_leaks_no_connection(sites, proxy):
    primary, secondary = pair = sites.pair(through=proxy, silence_timeout="1s")
    primary.client.put("upload", "large", bytes(2 * SMALL_BLOB))
    pair.settle()
    proxy.rule = lambda exchange: exchange.route == "content" and truncate(exchange, proxy)
    secondary.file_of(next(secondary.client.blobs("upload"))).unlink()
    before = sockets_of(secondary)

    for _ in range(120):  # each is relayed from the primary
        with secondary.http.stream("GET", "blobs/upload/large", headers={"Range": "bytes=0-99"}) as response:
            assert response.status_code in (206, 503)
    eventually(lambda: sockets_of(secondary) < before + 30)

    proxy.behave()
    secondary.client.resync(only_failed=True)
    pair.settle()
    assert secondary.client.get("upload", "large", local=True) == bytes(2 * SMALL_BLOB)


@on_both_stores
def test_a_proxy_that_cuts_every_long_response_slows_nothing_down(sites, proxy):
    primary, secondary = pair = sites.pair(through=proxy)

    def cut_after_a_while(exchange):
        if exchange.route == "content":
            exchange.body = [b"".join(exchange.body)[:250_000]]

    proxy.rule = cut_after_a_while
    blob = primary.client.put("upload", "large", content := os.urandom(SMALL_BLOB + 1))
    pair.settle()
    assert secondary.file_of(blob).read_bytes() == content
    assert secondary.client.status().downloaded_bytes == len(content)


def test_no_replication_answer_may_be_cached(pair, type):
    primary = pair.primary
    blob = primary.client.put(type, "a", b"1")
    with primary.http_with(pair.site_token) as site:
        answers = [
            site.get("replication/changes"),
            site.get("replication/changes?cursor=x"),
            site.get(f"replication/content/{blob.id}"),
            site.get(f"replication/content/{blob.id}", headers={"If-None-Match": "*"}),
            site.post("replication/content", json={"ids": []}),
            site.get("replication/absent"),
            primary.http.get("replication/changes"),
            primary.http.get(f"inventory/{type}"),
        ]
    assert [answer.status_code for answer in answers] == [200, 422, 200, 304, 200, 404, 403, 200]
    assert all("no-store" in answer.headers["cache-control"] for answer in answers)


@pytest.fixture
async def upstream(pair, proxy):
    async with aclosing(Upstream(proxy.aim_at(pair.primary.url), pair.site_token, Settings())) as upstream:
        yield upstream


async def fetch(upstream, blob, start, stop):
    return b"".join([chunk async for chunk in upstream.content(blob.id, start, stop)])


@pytest.mark.parametrize(
    ("status", "content_range", "body", "is_of_use"),
    [
        (200, None, b"0123456789", True),
        (206, "bytes 0-9/10", b"0123456789", True),
        (200, "bytes 2-9/10", b"23456789", True),
        (206, "bytes 5-9/10", b"56789", False),
        (206, "bytes 0-4/10", b"01234", False),
        (206, None, b"0123456789", False),
        (429, None, b"Slow down", False),
    ],
)
async def test_a_proxy_that_answers_another_range_gives_no_wrong_bytes(
    primary, type, proxy, upstream, status, content_range, body, is_of_use
):
    def rule(exchange):
        exchange.status, exchange.body = status, [body]
        exchange.headers = {"geoblob-id": blob.id} | ({"content-range": content_range} if content_range else {})

    blob, proxy.rule = primary.client.put(type, "a", b"0123456789"), rule
    if is_of_use:
        assert await fetch(upstream, blob, 4, 7) == b"456"
    else:
        with pytest.raises(GeoblobError) as caught:
            await fetch(upstream, blob, 4, 7)
        assert caught.value.code == "primary_unreachable"


async def test_a_replayed_answer_is_an_outage(proxy, upstream):
    cache = []

    def replay(exchange):
        cache.append((exchange.headers, list(exchange.body)))
        exchange.headers, exchange.body = cache[0]

    proxy.rule = replay
    assert await upstream.known([]) == []
    with pytest.raises(GeoblobError, match="replays old answers"):
        await upstream.known([])


async def test_much_metadata_does_not_keep_a_blob_from_a_secondary(pair, type, proxy, upstream):
    metadata = {f"m{n}": "1" for n in range(400)}
    blob = pair.primary.client.put(type, "a", content := bytes(SMALL_BLOB + 1), metadata=metadata)
    pair.primary.client.wait_for_copies(type, ["a"], timeout=30)
    assert pair.secondary.client.checksum(type, "a").metadata == metadata

    def like_a_primary_of_0_1_0(exchange):
        """The proxy itself takes only 100 headers, fewer than a secondary of 0.1.0 does."""
        del exchange.headers["geoblob-request-id"]
        exchange.headers |= {f"geoblob-meta-{n}": "1" for n in range(5000)} | {"geoblob-meta-long": "x" * 100_000}

    proxy.rule = like_a_primary_of_0_1_0
    assert await fetch(upstream, blob, 0, blob.size) == content


@pytest.mark.long
def test_a_raised_metadata_limit_works_for_uploads_replication_and_reads(sites):
    primary, secondary = sites.pair(max_metadata_size="256KiB")
    metadata = {f"m{n}": "1" for n in range(10_000)} | {"long": "x" * 200_000}
    blob = primary.client.put("upload", "a", content := bytes(SMALL_BLOB + 1), metadata=metadata)
    primary.client.wait_for_copies("upload", ["a"], timeout=30)
    secondary.file_of(blob).unlink()
    assert primary.client.get("upload", "a") == secondary.client.get("upload", "a") == content


@pytest.mark.long
def test_a_proxys_own_page_is_no_acknowledgement_of_a_forwarded_write(sites, proxy):
    def login_page(exchange):
        if "/replication/" not in exchange.path:
            exchange.status, exchange.headers, exchange.body = 200, {"content-length": "7"}, [b"Sign in"]

    primary, secondary = sites.pair(proxy, forward_writes=True)
    paths = (f"{secondary.url}/lfs/game/objects/{hashlib.sha256(b'art').hexdigest()}", "blobs/upload/key")
    with secondary.http_with(primary.token) as http:
        assert [http.put(path, content=b"art").status_code for path in paths] == [200, 201]
        proxy.rule = login_page
        assert [http.put(path, content=b"art").status_code for path in paths] == [503, 503]


@pytest.mark.long
def test_a_forwarded_s3_answer_that_a_proxy_cuts_is_an_outage(sites, proxy):
    def cut(exchange):
        if exchange.route == "s3":
            exchange.body = [b"".join(exchange.body)[:-1]]

    primary, secondary = sites.pair(proxy)
    with closing(boto(secondary.url, new_keys(primary))) as client:
        proxy.rule = cut
        with refused(503, "ServiceUnavailable"):
            client.create_multipart_upload(Bucket="upload", Key="key")
