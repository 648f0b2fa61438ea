"""Concurrent clients that contend for a few keys, at every process of every site."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

import httpx

from tests.linearizability.doors import S3, Rest, new_value
from tests.linearizability.records import Outcome, Record, Request
from tests.linearizability.terms import Terms
from tests.support.waiting import eventually

_CLIENTS = 8
_WEIGHTS = {"GET": 5, "HEAD": 2, "PUT": 6, "DELETE": 3, "COMPLETE": 4}
_LARGE = 129 * 1024  # too large to share a commit, so it takes the other way through the write path
_SHARE_OF_LARGE = 0.05
_SHARE_OF_HANG_UPS = 0.04


class Clients:
    def __init__(self, sites, token, types):
        """`sites` has the processes of each site, by its name."""
        self.records, self.terms = [], Terms()
        self.key = "first"  # in each type
        self._sites, self._token, self._types = sites, token, types
        self._numbers = itertools.count()
        self._latest, self._is_free, self._by_etag = {}, {}, {}
        self._began, self._stop, self._running = time.monotonic(), threading.Event(), []

    def now(self):
        return time.monotonic() - self._began

    @contextmanager
    def running(self):
        with ExitStack() as stack:
            # boto3 cannot make clients in several threads at once.
            doors = [self._open_doors(stack) for _ in range(_CLIENTS)]
            threads = stack.enter_context(ThreadPoolExecutor(_CLIENTS))
            stack.callback(self._stop.set)
            self._running = [threads.submit(self._work, each, random.Random()) for each in doors]
            yield
        for client in self._running:
            client.result()

    def go_on_until(self, condition):
        """Wait for it, and raise what a client has raised."""
        eventually(lambda: any(client.done() for client in self._running) or condition(), 90)
        for client in self._running:
            if client.done():
                client.result()

    def _open_doors(self, stack):
        return [
            (site, number, stack.enter_context(closing(door(process, self._token))))
            for site, processes in self._sites.items()
            for number, process in enumerate(processes)
            for door in (Rest, S3)
        ]

    def _work(self, doors, chance):
        while not self._stop.is_set():
            site, number, door = chance.choice(doors)
            request = self._choose(door, chance)
            send = door.prepare(request, hangs_up=not request.is_read and chance.random() < _SHARE_OF_HANG_UPS)
            request = self._with_condition(request, chance)
            called, answer, returned = self.now(), send(request), self.now()
            seen = self._value_in(answer) if request.is_read and answer.outcome == Outcome.DONE else None
            self.records.append(
                Record(door.name, site, number, request, called, returned, answer.outcome, seen, answer.was_free)
            )
            if request.is_read:
                self._ask_for_status(site, number)
            elif answer.outcome == Outcome.DONE:
                self._is_free[request.type] = not request.value
                self._latest[request.type] = request.value or self._latest.get(request.type)

    def _choose(self, door, chance):
        [method] = chance.choices(door.methods, [_WEIGHTS[method] for method in door.methods])
        request = Request(method, chance.choice(self._types), self.key)
        if method in ("PUT", "COMPLETE"):
            padding = _LARGE if chance.random() < _SHARE_OF_LARGE else 0
            request = request._replace(value=new_value(f"v{next(self._numbers)}", padding, door.name, method))
            self._by_etag |= dict.fromkeys(request.value.etags.values(), request.value)
        return request

    def _with_condition(self, request, chance):
        """Most writes get one, and mostly one that held after the last acknowledged write, so that some of them win."""
        if request.is_read or chance.random() < 0.2:
            return request
        expects_free = self._is_free.get(request.type, True) == (chance.random() < 0.8)
        if expects_free and request.value:
            return request._replace(if_none_match=True)
        return request._replace(if_match=self._latest.get(request.type))

    def _value_in(self, answer):
        value = self._by_etag.get(answer.etag)
        assert value, f"nobody wrote the ETag {answer.etag}"
        assert answer.content in (None, value.content), f"the ETag of {value.name} came with other bytes"
        return value.name

    def _ask_for_status(self, site, number):
        with suppress(httpx.TransportError):
            called, response = self.now(), self._sites[site][number].http.get("status")
            if response.is_success:
                self.terms.note(site, response.json(), called, self.now())
