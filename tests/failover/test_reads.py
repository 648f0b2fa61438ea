"""Reads go on through planned failovers."""

import itertools
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.sites import archive_of, assert_settled
from tests.support.waiting import eventually

KEYS = [f"hot/{n}" for n in range(32)]


@pytest.mark.long
@pytest.mark.parametrize(("clients", "failovers"), [(4, 1), pytest.param(16, 3, marks=pytest.mark.long)])
def test_no_read_fails_while_its_key_is_overwritten_and_the_roles_change(sites, clients, failovers):
    old, new = pair = sites.pair()
    old.client.put_archive("upload", archive_of({key: key.encode() for key in KEYS}))
    pair.settle()
    answers, written, stop = Counter(), [], threading.Event()

    def read(site):
        with site.http_with(site.token) as http:
            while not stop.is_set():
                key = random.choice(KEYS)
                content, listing, absent = (http.get(f"blobs/upload{path}") for path in (f"/{key}", "", "/absent"))
                is_right = (content.text.split()[0], listing.status_code, absent.status_code) == (key, 200, 404)
                answers["right" if is_right else f"{content.text} {listing.status_code} {absent.text}"] += 1

    def write(name):
        with old.http_with(old.token) as first, new.http_with(old.token) as second:
            for number in itertools.takewhile(lambda _: not stop.wait(0.02), itertools.count()):
                key = random.choice(KEYS)
                if any(
                    http.put(f"blobs/upload/{key}", content=f"{key} {name} {number}").is_success
                    for http in (first, second)
                ):
                    written.append(key)

    def writes_go_on():
        so_far = len(written)
        eventually(lambda: len(written) > so_far + 2 * clients, 60)

    with ThreadPoolExecutor(2 * clients) as threads:
        load = [threads.submit(read, site) for site in itertools.islice(itertools.cycle(pair), clients)]
        load += [threads.submit(write, name) for name in range(clients)]
        try:
            for successor, former in itertools.islice(itertools.cycle([(new, old), (old, new)]), failovers):
                writes_go_on()
                assert successor.client.promote().promoted
                eventually(lambda former=former: former.role_now() == "secondary")
            writes_go_on()
        finally:
            stop.set()
        for each in load:
            each.result()
    assert list(answers) == ["right"]
    assert_settled(successor, former)


@pytest.mark.long
def test_a_download_outlasts_the_role_in_which_it_began(sites):
    a, b = pair = sites.pair()
    a.client.put("upload", "large", content := random.randbytes(48 * 2**20))
    pair.settle()
    with a.http.stream("GET", "blobs/upload/large") as response:
        first = next(chunks := response.iter_bytes())
        b.client.promote()
        eventually(lambda: a.role_now() == "secondary")
        assert first + b"".join(chunks) == content


@pytest.mark.long
def test_a_secondary_that_is_behind_serves_a_blob_that_it_lacks_and_that_was_replaced(sites, proxy):
    primary, secondary = sites.pair(through=proxy)
    primary.client.control_site("secondary", paused=True)
    primary.client.put("upload", "key", b"old")
    eventually(lambda: secondary.counts()["pending_count"] == 1)
    released = threading.Event()
    proxy.rule = lambda exchange: exchange.route == "changes" and released.wait(60)
    primary.client.put("upload", "key", b"new")
    try:
        assert secondary.client.get("upload", "key") == b"old"
    finally:
        released.set()
