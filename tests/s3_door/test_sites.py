"""S3 across sites: the replication status, a secondary's reads and writes, and failover."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from shared.wire.replication import MOST_EXCEPTIONS
from tests.support.damage import flip_a_byte
from tests.support.s3_clients import MIB, keys_in, new_keys, read, refused, upload_parts
from tests.support.sites import archive_of, assert_settled, problem_of
from tests.support.waiting import eventually


def status_of(client, key, bucket="upload"):
    return client.head_object(Bucket=bucket, Key=key).get("ReplicationStatus")


def pause(primary, secondary, name, paused=True):
    primary.client.control_site(name, paused=paused)
    eventually(lambda: secondary.status()["paused"] == paused)


def reported(primary):
    """Wait until every secondary has reported on all that has been written."""
    eventually(
        lambda: all(
            site["position"] == status["position"] for status in [primary.status()] for site in status["secondaries"]
        )
    )


def test_the_replication_status_is_true(sites, connect):
    a, b, c = sites.trio()
    client = connect(a, keys := new_keys(a))
    pause(a, c, "c")
    client.put_object(Bucket="upload", Key="key", Body=b"1")
    b.client.wait_until_verified(30)
    reported(a)
    assert (status_of(client, "key"), status_of(connect(b, keys), "key")) == ("PENDING", "REPLICA")

    a.client.control_site("c", exclude=["upload"])
    eventually(lambda: status_of(client, "key") == "COMPLETED")
    eventually(lambda: c.status()["in_sync"] and not c.status()["open_request_count"])
    reported(a)
    c.stop()  # its last receipt says that it has all that it wanted
    a.client.control_site("c", exclude=[], paused=False)
    assert status_of(client, "key") == "PENDING"
    c.start()
    eventually(lambda: status_of(client, "key") == "COMPLETED")
    assert c.client.checksum("upload", "key").verified_at

    pause(a, c, "c")
    flip_a_byte(c.file_of(c.client.checksum("upload", "key")))
    c.client.reverify("upload")
    eventually(lambda: status_of(client, "key") == "FAILED")
    a.client.change_type("upload", replication_enabled=False)
    assert status_of(client, "key") is None


@pytest.mark.long
def test_a_backlog_that_no_receipt_can_name_is_pending(sites, connect):
    primary, secondary = pair = sites.pair()
    client = connect(primary, new_keys(primary))
    primary.client.put("upload", "old", b"1")
    pair.settle()
    pause(primary, secondary, "secondary")
    names = [f"{number:04}" for number in range(MOST_EXCEPTIONS + 20)]
    primary.http.post("blobs/upload", content=archive_of(dict.fromkeys(names, b"1"))).raise_for_status()
    reported(primary)
    assert {status_of(client, name) for name in names} == {"PENDING"}
    assert status_of(client, "old") == "COMPLETED"


@pytest.mark.long
def test_a_type_may_make_every_write_wait_for_copies(sites, connect):
    primary, secondary = sites.pair(silence_timeout=3)
    client = connect(primary, new_keys(primary))
    assert "1 verified copy" in primary.run("types", "set", "upload", "--wait-for-copies", "1").stdout
    assert primary.client.put_type("upload", expire_after=10**6).wait_for_copies == 1
    assert primary.client.change_type("upload", replication_enabled=True).expire_after == 10**6
    assert problem_of(primary.http.patch("types/absent", json={})) == (404, "unknown_type")
    writes = {
        "put": lambda key: client.put_object(Bucket="upload", Key=key, Body=b"1"),
        "copy": lambda key: client.copy_object(Bucket="upload", Key=key, CopySource="upload/put"),
        "parts": lambda key: client.complete_multipart_upload(**upload_parts(client, "upload", key, [b"1"])),
        "rest": lambda key: primary.client.put("upload", key, b"1"),
        "stream": lambda key: primary.client.put("upload", key, iter([b"1"])),
        "archive": lambda key: primary.http.post("blobs/upload", content=archive_of({key: b"1"})),
    }
    for key, write in writes.items():
        write(key)
        assert secondary.client.checksum("upload", key).verified_at
        assert status_of(client, key) == "COMPLETED"

    pause(primary, secondary, "secondary")
    with refused(503, "ServiceUnavailable"):
        writes["put"]("late")
    assert problem_of(primary.http.put("blobs/upload/late?timeout=0", content=b"2")) == (504, "replication_timeout")
    assert problem_of(primary.http.post("blobs/upload?timeout=0", content=archive_of({"a": b""}))) == (
        504,
        "replication_timeout",
    )


def test_a_secondary_reads_without_its_primary(sites, connect):
    primary, secondary = pair = sites.pair(silence_timeout=3)
    client, content = connect(secondary, new_keys(primary)), os.urandom(2 * MIB)
    client.put_object(Bucket="upload", Key="a/b", Body=content, Metadata={"a": "1"})
    pair.settle()
    primary.stop()
    assert (read(client, "upload", "a/b"), keys_in(client, "upload")) == (content, ["a/b"])
    with refused(404, "NoSuchKey"):
        read(client, "upload", "absent")
    with refused(503, "ServiceUnavailable"):
        client.put_object(Bucket="upload", Key="new", Body=content)


@pytest.mark.long
def test_a_write_through_a_secondary_shows_there_while_the_feed_is_stuck(sites, connect, proxy):
    primary, secondary = pair = sites.pair(through=proxy)
    other_process = sites.another_process_of(secondary).start()
    writer, reader = connect(secondary, keys := new_keys(primary)), connect(other_process, keys)
    writer.put_object(Bucket="upload", Key="old", Body=b"1")
    pair.settle()
    eventually(lambda: other_process.status()["in_sync"])

    released = threading.Event()
    proxy.rule = lambda exchange: exchange.route == "changes" and released.wait(60)
    content = os.urandom(2 * MIB)
    writer.put_object(Bucket="upload", Key="new", Body=content)
    writer.delete_object(Bucket="upload", Key="old")
    assert secondary.sql("SELECT key FROM blobs WHERE deleted_at IS NULL") == [("old",)]
    assert (read(reader, "upload", "new"), keys_in(reader, "upload")) == (content, ["new"])
    assert status_of(reader, "new") == "REPLICA"
    with refused(404, "NoSuchKey"):
        read(reader, "upload", "old")
    released.set()


@pytest.mark.long
def test_clients_at_both_sites_go_on_through_a_failover(sites, connect):
    a, b = sites.pair()
    keys, written = new_keys(a), {}
    clients = [connect(site, keys, retries={"mode": "standard", "total_max_attempts": 10}) for site in (a, b)]
    clients[1].create_bucket(Bucket="made-before")
    clients[1].put_object(Bucket="made-before", Key="key", Body=b"1", Tagging="a=1")
    described = clients[0].head_object(Bucket="made-before", Key="key")
    is_writing = True

    def write(client):
        while is_writing:
            key, content = os.urandom(8).hex(), os.urandom(100)
            client.put_object(Bucket="upload", Key=key, Body=content)
            written[key] = content
            assert read(client, "upload", key) == content

    with ThreadPoolExecutor() as threads:
        results = threads.map(write, clients)
        try:
            eventually(lambda: len(written) > 5)
            b.client.promote()
            count = len(written)
            eventually(lambda: a.role_now() == "secondary" and len(written) > count + 20)
        finally:
            is_writing = False
        list(results)
    assert_settled(b, a)
    assert b.contents() == written
    after = clients[1].head_object(Bucket="made-before", Key="key")
    assert [after[name] for name in ("ETag", "LastModified", "TagCount")] == [
        described[name] for name in ("ETag", "LastModified", "TagCount")
    ]
    eventually(lambda: status_of(clients[1], "key", "made-before") == "COMPLETED")
