"""Faults of the proxies through which the sites reach each other. Each spoils one response."""

import gzip
import threading
import time

SILENCE_TIMEOUT = 2


def truncate(exchange, random):
    body = b"".join(exchange.body)
    exchange.body = [body[: random.randrange(len(body) or 1)]]


def stall(exchange, random):
    def stalling(body, seconds):
        yield body[: len(body) // 2]
        time.sleep(seconds)
        yield body[len(body) // 2 :]

    exchange.body = stalling(b"".join(exchange.body), random.uniform(0.5, 1.5) * SILENCE_TIMEOUT)


def compress(exchange, random):
    """Though the secondary asked for no encoding."""
    if body := b"".join(exchange.body):
        _replace_body(exchange, gzip.compress(body, 1), {**exchange.headers, "content-encoding": "gzip"})


def login_page(exchange, random):
    exchange.status = 200
    _replace_body(exchange, b"<html><body>Please sign in</body></html>", {"content-type": "text/html"})


def bad_gateway(exchange, random):
    exchange.status = 502
    _replace_body(exchange, b"Bad Gateway", {"content-type": "text/plain"})


def flip_content(exchange, random):
    """Only blob bytes carry a checksum, so other messages are left alone."""
    if exchange.route == "content" and exchange.status < 300 and (body := bytearray().join(exchange.body)):
        body[random.randrange(len(body))] ^= 1 << random.randrange(8)
        exchange.body = [body]


FAULTS = (truncate, stall, compress, login_page, bad_gateway, flip_content)


def spoil(proxies, fault, random):
    """Apply the fault to most responses for a while, and to at least one with blob content. The roles may swap."""
    hit_content = threading.Event()

    def rule(exchange):
        if random.random() < (0.8 if exchange.route == "content" else 0.3):
            fault(exchange, random)
            if exchange.route == "content":
                hit_content.set()

    for proxy in proxies:
        proxy.rule = rule
    try:
        time.sleep(random.uniform(0.3, 1.2))
        assert hit_content.wait(60), "the secondary has stopped downloading"
    finally:
        for proxy in proxies:
            proxy.behave()


def _replace_body(exchange, body, headers):
    exchange.body, exchange.headers = [body], headers | {"content-length": str(len(body))}
