"""No upload by the client is stored unless it arrived as it was sent."""

import gzip
import io
import os
import sys
import threading
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from itertools import product

import pytest

from geoblob import Client, GeoblobError
from geoblob.client.bodies import Measured
from primary_service.routes.upload_headers import DigestAtTheEnd
from shared.wire.replication import SMALL_BLOB
from tests.support.flipping import MARK, flipping_relay
from tests.support.machine import write_tree
from tests.support.sites import archive_of, problem_of

LARGE = os.urandom(SMALL_BLOB) + MARK + os.urandom(100_000)


@pytest.fixture
def relay(primary):
    with flipping_relay(primary.url) as relay, Client(relay.url, primary.token) as relay.client:
        yield relay


@contextmanager
def pipe_of(content):
    def write(end):
        with suppress(BrokenPipeError), open(end, "wb") as file:
            file.write(content)

    reading, writing = os.pipe()
    threading.Thread(target=write, args=(writing,), daemon=True).start()
    with open(reading, "rb") as file:
        yield file


@contextmanager
def as_form(form, content, folder):
    if form == "file":
        with (write_tree(folder, {"file": b"skipped" + content}) / "file").open("rb") as file:
            file.read(len(b"skipped"))
            yield file
    elif form == "pipe":
        with pipe_of(content) as file:
            yield file
    elif form == "gzip on a pipe":
        with pipe_of(gzip.compress(content, 0)) as file, closing(gzip.open(file)) as unzipped:
            yield unzipped
    else:
        yield content if form == "bytes" else iter([b"", content[:5], content[5:], b""])


FORMS = ["bytes", "file", "pipe", "gzip on a pipe", "iterable"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("method", ["put", "put_archive"])
def test_a_flipped_byte_does_not_replace_a_good_blob(primary, type, relay, tmp_path, method, form):
    primary.client.put(type, "key", b"good")

    def upload():
        with as_form(form, LARGE if method == "put" else archive_of({"key": LARGE}), tmp_path) as content:
            relay.client.put(type, "key", content) if method == "put" else relay.client.put_archive(type, content)

    with pytest.raises(GeoblobError) as caught:
        upload()
    assert caught.value.code in ("digest_mismatch", "broken_archive")
    assert (primary.contents(type), list(primary.client.trash(type))) == ({"key": b"good"}, [])
    assert (b"transfer-encoding" not in relay.sent.lower()) == (form in ("bytes", "file"))
    upload()
    assert primary.contents(type) == {"key": LARGE}


@pytest.mark.parametrize(
    ("content", "mark"),
    list(product([LARGE, MARK], [MARK, b'"name', b'"modified":100', b"text/plain", b'"mode":4', b'{"'])),
    ids=lambda value: value.decode() if len(value) < 20 else "large",
)
def test_push_sends_again_what_was_damaged(primary, type, relay, tmp_path, content, mark):
    content += os.urandom(8)  # bytes that the site holds would not be sent
    os.utime(write_tree(tmp_path, {"name.txt": content}) / "name.txt", (0, 1_000_000_000))
    relay.mark = mark
    report = relay.client.push(tmp_path, type)
    assert (relay.flips, report.copied, report.failures) == (0, 1, [])
    [blob] = primary.client.blobs(type)
    assert (blob.content_type, blob.modified_at) == ("text/plain", datetime.fromtimestamp(1_000_000_000, UTC))
    assert (primary.contents(type), list(primary.client.trash(type))) == ({"name.txt": content}, [])


def test_pushs_batches_need_no_container_that_the_primary_must_hold_first(type, relay, tmp_path):
    assert relay.client.push(write_tree(tmp_path, {"small": b"1"}), type).copied == 1
    assert b"\x1f\x8b\x08" not in relay.sent


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")
def test_a_file_that_is_different_at_each_read_is_stored(primary, type):
    with open("/proc/sys/kernel/random/uuid", "rb") as file:
        assert primary.client.put(type, "key", file).size > 0


def test_push_gives_up_on_a_way_that_always_damages(primary, type, relay, tmp_path):
    relay.flips = 100
    report = relay.client.push(write_tree(tmp_path, {"large": LARGE + b"!", "small": MARK}), type)
    assert (len(report.failures), relay.flips, primary.live_keys(type)) == (2, 100 - 2 * 3, [])


def test_a_long_pipe_that_is_damaged_stores_nothing_and_a_file_is_sent_again(primary, type, relay):
    with pipe_of(LARGE) as pipe, pytest.raises(GeoblobError, match="Nothing was stored"):
        relay.client.push_stream(pipe, type, "pipe")
    relay.flips = 1
    relay.client.push_stream(io.BytesIO(LARGE), type, "file")
    assert (relay.flips, primary.contents(type)) == (0, {"file": LARGE})


@pytest.mark.parametrize("mark", [b"meta-commit: 9", b"meta-c", b"if-none-match", b"prefix=in"])
def test_a_flipped_byte_in_the_head_stores_nothing(primary, type, relay, mark):
    relay.mark = mark
    with pytest.raises(GeoblobError, match="name or description"):
        relay.client.put(type, "key", b"", metadata={"commit": "9fc"}, overwrite=False)
        relay.client.put_archive(type, archive_of({"key": b""}), "in")
    assert primary.live_keys(type) == (["key"] if mark == b"prefix=in" else [])


def test_a_stream_to_a_primary_without_the_route_is_still_checked(primary, type, relay):
    relay.mark, relay.flips = b"/streams", 100  # so it answers as 0.1.0 does
    relay.client.put(type, "key", iter([LARGE]))
    assert (primary.contents(type), b"content-digest" in relay.sent) == ({"key": LARGE}, True)


def test_a_stream_without_its_digest_is_not_stored(primary, secondary, type):
    for body in (b"short", bytes(100), iter([])):
        assert problem_of(primary.http.put(f"streams/{type}/key", content=body)) == (422, "digest_mismatch")
    assert primary.http.put(f"streams/{type}/key").status_code == 204
    assert problem_of(secondary.http.put(f"streams/{type}/key")) == (409, "not_primary")
    assert primary.live_keys(type) == []
    assert primary.client.put(type, "key", iter([])).size == 0


@pytest.mark.parametrize("step", [1, 31, 32, 33, 100])
async def test_the_digest_is_split_off_however_the_body_is_cut(step):
    async def chunks():
        for start in range(0, 100, step):
            yield LARGE[start : min(start + step, 100)]

    body = DigestAtTheEnd(chunks())
    assert (b"".join([chunk async for chunk in body.content()]), body.digests["sha256"]) == (
        LARGE[:68],
        LARGE[68:100].hex(),
    )


def test_a_file_that_grows_is_stored_as_it_was_and_one_that_shrinks_is_not(primary, type):
    versions = iter([b"first", b"first, and more", b"second", b"sec"])
    primary.client.put(type, "key", Measured.of(lambda: [next(versions)]))
    with pytest.raises(GeoblobError, match="shrank"):
        primary.client.put(type, "key", Measured.of(lambda: [next(versions)]))
    assert primary.contents(type) == {"key": b"first"}
