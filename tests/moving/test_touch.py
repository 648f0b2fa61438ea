"""A file whose time alone has changed gives its blob that time, and is not sent."""

import os
from datetime import UTC, datetime

import pytest

from geoblob import Client, GeoblobError
from shared.wire.replication import SMALL_BLOB
from tests.support.machine import write_tree
from tests.support.waiting import eventually

FILES = {"in/large": os.urandom(SMALL_BLOB + 1), "in/small": b"content"}
THEN = datetime(2001, 1, 1, tzinfo=UTC)


@pytest.fixture
def source(primary, type, tmp_path):
    """Files whose blobs have their bytes, but not their time."""
    for key, content in FILES.items():
        primary.client.put(type, key, content, content_type="x/mine", metadata={"by": "me"})
        os.utime(write_tree(tmp_path, {key: content}) / key, (0, THEN.timestamp()))
    return tmp_path


def descriptions(site, type):
    return [(blob.modified_at, blob.content_type, blob.metadata) for blob in site.client.blobs(type)]


@pytest.mark.parametrize("checksum", [True, False])
def test_push_does_not_keep_the_old_time_and_sends_no_bytes(pair, primary, type, source, proxy, checksum):
    sent = []
    proxy.rule = lambda exchange: sent.append(exchange.request_body)
    with Client(proxy.aim_at(primary.url), primary.token) as client:
        assert client.push(source, type, checksum=checksum, dry_run=True).retimed == 2
        assert descriptions(primary, type)[0][0] is None
        report = client.push(source, type, checksum=checksum)
        assert (report.copied, report.unchanged, report.retimed) == (0, 2, 2)
        assert client.push(source, type, checksum=checksum).retimed == 0
    assert len(b"".join(sent)) < 600
    eventually(lambda: all(descriptions(site, type) == [(THEN, "x/mine", {"by": "me"})] * 2 for site in pair))


def test_adopt_does_not_copy_a_file_for_its_time(primary, type, source):
    write_tree(source, {"in/small": b"changed"})
    assert primary.run_here("adopt", source, type).stdout == "Adopted 1 file (7 B), 1 unchanged.\n"
    assert descriptions(primary, type)[0] == (THEN, "x/mine", {"by": "me"})
    assert primary.contents(type) == FILES | {"in/small": b"changed"}


def test_a_blob_that_is_replaced_meanwhile_is_uploaded_and_not_retimed(primary, type, source, proxy):
    proxy.before = lambda path: path.endswith("/touch") and primary.client.put(type, "in/small", b"another")
    with Client(proxy.aim_at(primary.url), primary.token) as client:
        report = client.push(source, type)
    assert (report.copied, report.retimed, primary.contents(type)) == (1, 1, FILES)


def test_a_primary_without_the_route_gets_the_files(primary, type, source, proxy):
    def as_0_1_0(exchange):
        if "/files/" in exchange.path:
            exchange.status = 404
            exchange.body = [body := primary.http.post("absent").content]
            exchange.headers["content-length"] = str(len(body))

    proxy.rule = as_0_1_0
    with Client(proxy.aim_at(primary.url), primary.token) as client:
        assert client.push(source, type, checksum=True).copied == 2


def test_a_token_sets_only_the_times_that_it_may_write(primary, secondary, type, source):
    times = [(blob.key, blob.sha256, THEN) for blob in primary.client.blobs(type)]
    limits = [("create", {}), ("write", {"prefix": "in/large"}), ("write", {"types": ["upload"]})]
    tokens = [primary.client.add_token(f"{type}-{n}", scope, **more).token for n, (scope, more) in enumerate(limits)]
    for token in tokens:
        with Client(primary.url, token) as client, pytest.raises(GeoblobError, match="The token"):
            client.touch(type, times)
    with Client(primary.url, tokens[0]) as client:
        report = client.push(source, type, checksum=True)
    assert (report.unchanged, report.retimed, report.failures) == (2, 0, [])
    assert [modified_at for modified_at, *_ in descriptions(primary, type)] == [None, None]
    with pytest.raises(GeoblobError, match="is a secondary"):
        secondary.client.touch(type, times)
    assert primary.client.touch(type, [*times, ("absent", "0" * 64, THEN)]) == ["absent"]
