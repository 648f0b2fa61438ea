"""Hashing and skipping in a stream of chunks."""

import hashlib
from collections.abc import Iterable, Iterator


def hashed(chunks: Iterable[bytes], digest: "hashlib._Hash") -> Iterator[bytes]:
    """Pass the chunks on, and add each to the digest."""
    for chunk in chunks:
        digest.update(chunk)
        yield chunk


def digest_of(algorithm: str, chunks: Iterable[bytes]) -> str:
    digest = hashlib.new(algorithm, usedforsecurity=False)
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def range_from(start: int, status: int, body: Iterable[bytes]) -> Iterator[bytes]:
    """The bytes from `start` on, out of the answer to a request for that Range. Some chunks may be empty.

    A proxy may ignore Range and send everything, so the earlier bytes are skipped unless the status is 206.
    """
    unwanted = 0 if status == 206 else start
    for chunk in body:
        yield chunk[unwanted:]
        unwanted = max(unwanted - len(chunk), 0)
