"""Checking an object's bytes by the best checksum that its server offers."""

import base64
import re
from collections.abc import Callable
from typing import NamedTuple

from shared.store.hashing import Hasher

_BEST_FIRST = ("sha256", "sha1", "crc64nvme", "crc32c", "crc32")
_CHECKSUM = re.compile(r"((?:[A-Za-z0-9+/]{4})+[A-Za-z0-9+/]{2,3})=*(?:-(\d{1,5}))?")
_MD5 = re.compile(r"([0-9a-f]{32})(?:-(\d{1,5}))?")

PartSizes = Callable[[int], list[int] | None]
"""Given how many parts the object has, asks the server for their sizes."""


class Offer(NamedTuple):
    algorithm: str
    digest: str
    """In hex."""
    parts: int | None
    """If set, `digest` is the digest of the digests of this many parts."""


class Check:
    def __init__(self, offer: Offer, part_sizes: list[int] | None) -> None:
        self.offer = offer
        self._hasher = Hasher([offer.algorithm])
        self._left, self._digests = list(reversed(part_sizes or ())), b""

    def update(self, chunk: bytes) -> None:
        while self._left and len(chunk) >= (missing := self._left[-1] - self._hasher.size):
            self._hasher.update(chunk[:missing])
            self._digests += bytes.fromhex(self._hasher.hexdigests()[self.offer.algorithm])
            self._hasher, chunk = Hasher([self.offer.algorithm]), chunk[missing:]
            self._left.pop()
        self._hasher.update(chunk)

    def passes(self) -> bool:
        """Whether the bytes had the offered digest. Call it once, after the last byte."""
        self.update(b"")
        self._hasher.update(self._digests)
        return self._hasher.hexdigests()[self.offer.algorithm] == self.offer.digest


def check_for(headers: dict[str, str], size: int, part_sizes: PartSizes) -> Check | None:
    """The best check that the headers allow. One of the whole goes before one of parts, which takes more requests."""
    for offer in sorted(_offers_in(headers), key=lambda offer: offer.parts is not None):
        if offer.parts is None:
            return Check(offer, None)
        if (sizes := part_sizes(offer.parts)) and sum(sizes) == size:
            return Check(offer, sizes)
    return None


def md5_in(headers: dict[str, str]) -> Offer | None:
    """The MD5 in the ETag, if any. That of an object which is encrypted with a key of the user's has none."""
    encryption = headers.get("x-amz-server-side-encryption", "AES256")
    if encryption != "AES256" or "x-amz-server-side-encryption-customer-algorithm" in headers:
        return None
    found = _MD5.fullmatch(headers.get("etag", "").strip('"').lower())
    return Offer("md5", found[1], int(found[2]) if found[2] else None) if found else None


def _offers_in(headers: dict[str, str]) -> list[Offer]:
    offers, md5 = [], md5_in(headers)
    for algorithm in _BEST_FIRST:
        if found := _CHECKSUM.fullmatch(headers.get(f"x-amz-checksum-{algorithm}", "")):
            parts = int(found[2]) if found[2] else None
            if parts is None and headers.get("x-amz-checksum-type") == "COMPOSITE":
                if not (md5 and md5.parts):
                    continue
                parts = md5.parts
            offers.append(Offer(algorithm, base64.b64decode(found[1] + "==").hex(), parts))
    return [*offers, *filter(None, [md5])]
