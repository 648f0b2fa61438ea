"""Uploading in batches: small blobs together, and a large one alone."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from geoblob.client.api import Api
from geoblob.client.chunks import hashed
from geoblob.client.retries import is_damage
from geoblob.client.transfer import Transfer
from shared.files import FileTrouble
from shared.units import CHUNK
from shared.wire.batches import encode_head
from shared.wire.errors import GeoblobError
from shared.wire.replication import SMALL_BLOB

Stored = Callable[[Iterable[str]], None]
"""Called with the keys that the primary has stored."""
Opened = tuple[dict[str, Any], Iterable[bytes]]
"""The fields of a `Head` apart from its key, and the bytes."""

ERRORS_OF_ONE_UPLOAD = ("too_large", "forbidden", "invalid_request", "invalid_key")

_SLOWEST_DISK = 2**22
"""In bytes a second."""


class Outgoing(NamedTuple):
    name: str
    """For the report."""
    key: str
    size: int
    open: Callable[[], Opened]
    """It is called for each attempt. If it or the bytes raise FileTrouble, the blob is not stored."""
    sha256: str | None = None
    """If it is known, the bytes are not hashed again."""


class Sender(NamedTuple):
    api: Api
    type: str
    transfer: Transfer
    stored: Stored

    def send(self, blobs: Sequence[Outgoing]) -> None:
        """Send one group, and report what became of each blob."""
        sent: list[Outgoing] = []
        troubles: dict[Outgoing, str] = {}
        is_large = blobs[0].size > SMALL_BLOB
        body = partial(self._large, blobs[0], sent) if is_large else partial(self._small, blobs, sent, troubles)
        try:
            refused = self.api._put_batch(self.type, body).refused
        except FileTrouble as trouble:
            troubles[blobs[0]] = str(trouble)
        except GeoblobError as error:
            if error.code == "too_large" and len(blobs) > 1:  # a proxy has a tight limit
                self.send(blobs[: len(blobs) // 2])
                return self.send(blobs[len(blobs) // 2 :])
            if is_damage(error):
                troubles = dict.fromkeys(blobs, f"It was damaged on its way up, again and again. {error.detail}")
            elif error.code == "too_large" or (is_large and error.code in ERRORS_OF_ONE_UPLOAD):
                troubles[blobs[0]] = error.detail
            else:
                raise
        else:
            troubles |= {sent[refusal.index]: refusal.detail for refusal in refused}
        self._done([blob for blob in blobs if blob not in troubles] if troubles else blobs)
        for blob, reason in troubles.items():
            self.transfer.failed(blob.name, reason)
        return None

    def send_held(self, blobs: Sequence[Outgoing]) -> list[Outgoing]:
        """Have the primary make these of bytes that it holds, and return those that it has refused."""
        nothing = hashlib.sha256().digest()
        body = b"".join(encode_head(0, key=blob.key, held=blob.sha256, **blob.open()[0]) + nothing for blob in blobs)
        timeout = self.api._silence_timeout + sum(blob.size for blob in blobs) / _SLOWEST_DISK  # the primary reads each
        try:
            refused = {
                refusal.index for refusal in self.api._put_batch(self.type, lambda: [body], timeout=timeout).refused
            }
        except GeoblobError as error:
            if error.code != "too_large" and not is_damage(error):
                raise
            return list(blobs)
        self._done([blob for index, blob in enumerate(blobs) if index not in refused])
        self.transfer.moved(sum(blob.size for index, blob in enumerate(blobs) if index not in refused))
        return [blobs[index] for index in sorted(refused)]

    def _done(self, blobs: Sequence[Outgoing]) -> None:
        self.transfer.copied(len(blobs), sum(blob.size for blob in blobs))
        self.stored(blob.key for blob in blobs)

    def _large(self, blob: Outgoing, sent: list[Outgoing]) -> Iterator[bytes]:
        sent[:], digest = [blob], hashlib.sha256()
        head, chunks = blob.open()
        yield encode_head(blob.size, key=blob.key, **head)
        yield from self.transfer.watched(chunks if blob.sha256 else hashed(chunks, digest))
        yield bytes.fromhex(blob.sha256) if blob.sha256 else digest.digest()

    def _small(self, blobs: Sequence[Outgoing], sent: list[Outgoing], troubles: dict[Outgoing, str]) -> Iterator[bytes]:
        pending: list[bytes] = []
        size = 0
        sent.clear()  # a retry starts afresh
        troubles.clear()
        for blob in blobs:
            try:
                head, chunks = blob.open()
                content = b"".join(chunks)
            except FileTrouble as trouble:
                troubles[blob] = str(trouble)
                continue
            sent.append(blob)
            digest = bytes.fromhex(blob.sha256) if blob.sha256 else hashlib.sha256(content).digest()
            pending += (encode_head(blob.size, key=blob.key, **head), content, digest)
            if (size := size + blob.size) >= CHUNK:
                self.transfer.moved(size)
                yield b"".join(pending)
                pending, size = [], 0
        self.transfer.moved(size)
        yield b"".join(pending)
