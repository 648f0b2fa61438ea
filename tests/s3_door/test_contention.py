"""Keys that change while a secondary is asked about them, and secondaries that are behind."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.support.s3_clients import keys_in, new_keys, read, refused
from tests.support.sites import archive_of, problem_of
from tests.support.waiting import eventually


@contextmanager
def meanwhile(action, threads=3):
    stop = threading.Event()

    def repeat():
        while not stop.is_set():
            action()

    with ThreadPoolExecutor(threads) as pool:
        running = [pool.submit(repeat) for _ in range(threads)]
        try:
            yield
        finally:
            stop.set()
        for each in running:
            each.result()


@pytest.mark.long
def test_a_key_that_others_overwrite_never_vanishes_at_a_secondary(pair, keys, connect, bucket, type):
    client, key = connect(pair.secondary, keys), "0"
    with meanwhile(lambda: pair.primary.client.put(type, key, os.urandom(8))):
        for number in range(1, 25):
            client.put_object(Bucket=bucket, Key=(key := f"{number}"), Body=b"own")
            client.head_object(Bucket=bucket, Key=key)
            for _ in range(3):
                assert key in keys_in(client, bucket)


@pytest.mark.long
def test_writes_that_wait_for_copies_may_overtake_each_other(primary, direct, bucket, type):
    primary.client.change_type(type, wait_for_copies=1)

    def write(number):
        direct.put_object(Bucket=bucket, Key="key", Body=f"{number}")
        primary.client.put(type, "key", b"rest %d" % number)
        direct.delete_object(Bucket=bucket, Key="key")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, range(12)))
    assert primary.live_keys(type) == []


def hold_the_feed_after(pages, proxy):
    """Polls after so many with changes get 502, which leaves every other route working."""
    left = [pages]

    def rule(exchange):
        if exchange.route == "changes" and "latest" not in exchange.path:
            exchange.body = [body := b"".join(exchange.body)]
            if not body.startswith(b'{"items":[]'):
                left[0] -= 1
            if left[0] < 0:
                exchange.status = 502

    proxy.rule = rule


@pytest.mark.long
def test_a_write_shows_through_a_secondary_whose_polls_fail(sites, connect, proxy):
    primary, secondary = pair = sites.pair(through=proxy)
    client = connect(secondary, new_keys(primary))
    client.put_object(Bucket="upload", Key="state", Body=b"old")
    pair.settle()
    hold_the_feed_after(0, proxy)
    client.put_object(Bucket="upload", Key="state", Body=b"new")
    assert {read(client, "upload", "state") for _ in range(60)} == {b"new"}
    proxy.behave()
    eventually(lambda: secondary.sql("SELECT written_position FROM site_identity") == [(0,)])


@pytest.mark.long
def test_a_secondary_that_is_far_behind_confirms_no_change_and_lists_no_half(sites, connect, proxy):
    primary, secondary = pair = sites.pair(through=proxy)
    client = connect(secondary, new_keys(primary))
    client.put_object(Bucket="upload", Key="key", Body=b"same", Metadata={"version": "1"})
    pair.settle()
    secondary.stop()
    primary.client.put_archive("upload", archive_of({f"{number}": b"" for number in range(2600)}))
    primary.client.change_type("upload", wait_for_copies=1)
    hold_the_feed_after(1, proxy)
    with ThreadPoolExecutor() as threads:
        change = {"content": b"same", "headers": {"Geoblob-Meta-Version": "2"}}
        waiting = threads.submit(primary.http.put, "blobs/upload/key?timeout=5", **change)
        eventually(lambda: primary.sql("SELECT FROM waits"))
        secondary.start()
        eventually(lambda: secondary.counts()["count"] >= 2000)
        assert problem_of(waiting.result()) == (504, "replication_timeout")

    primary.stop()
    assert read(client, "upload", "key") == b"same"
    with refused(503, "ServiceUnavailable"):
        keys_in(client, "upload")
