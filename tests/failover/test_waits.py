"""Waiting for copies during a planned failover."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from tests.support.waiting import eventually


@pytest.mark.long
def test_a_read_token_that_keeps_waiting_cannot_hold_up_a_failover(sites):
    a, b = pair = sites.pair()
    a.client.put("upload", "key", b"1")
    pair.settle()
    done, wait = Event(), {"type": "upload", "keys": ["key"], "secondaries": 2, "timeout": 0}

    def keep_waiting():
        while not done.is_set():
            http.post("wait", json=wait)

    with a.http_with(a.client.add_token("reader", "read").token) as http, ThreadPoolExecutor() as threads:
        waiters = [threads.submit(keep_waiting) for _ in range(4)]
        try:
            eventually(lambda: a.status()["position"] > 20)
            assert b.client.promote(timeout=30).promoted
        finally:
            done.set()
        for waiter in waiters:
            waiter.result()


def test_behind_a_fence_a_wait_is_answered_and_adds_nothing_to_the_feed(sites):
    primary, _ = pair = sites.pair()
    primary.client.put("upload", "key", b"1")
    pair.settle()
    with primary.http_with(pair.site_token) as http:
        http.post("replication/fence", json={"seconds": 60}).raise_for_status()
    position = primary.status()["position"]
    primary.client.wait_for_copies("upload", ["key"], timeout=30)
    assert primary.status()["position"] == position
