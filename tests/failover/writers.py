"""Clients that keep writing through a failover, and remember what was acknowledged."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx

from tests.support.waiting import eventually


@contextmanager
def writing_to(*sites, count=2):
    """Each offers every write to each site in turn. Yields the acknowledged contents by key."""
    acknowledged, numbers, stop = {}, itertools.count(), threading.Event()

    def write():
        while not stop.wait(0.1):
            key = f"load/{next(numbers)}"
            for site in sites:
                with suppress(httpx.TransportError):
                    response = site.http.put(f"blobs/upload/{key}", content=key)
                    assert response.status_code in (200, 201, 409, 503), response.text
                    if response.is_success:
                        acknowledged[key] = key.encode()
                        break

    with ThreadPoolExecutor(count) as threads:
        writers = [threads.submit(write) for _ in range(count)]
        try:
            more_than(acknowledged)
            yield acknowledged
        finally:
            stop.set()
        for writer in writers:
            writer.result()


def more_than(acknowledged):
    so_far = len(acknowledged)
    eventually(lambda: len(acknowledged) > so_far + 3, 60)
