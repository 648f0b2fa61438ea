"""Sending files: small ones in tar archives, large ones alone."""

import hashlib
import tarfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from geoblob.client.api import Api
from geoblob.client.transfer import Transfer
from shared.files import FileTrouble, LocalFile
from shared.streams import CHUNK
from shared.wire.blobs import guess_content_type
from shared.wire.errors import GeoblobError, printable
from shared.wire.replication import BATCH_BYTES, BATCH_COUNT, SMALL_BLOB
from shared.wire.tar_headers import encode_headers

Stored = Callable[[Iterable[str]], None]
"""Is told the keys that the primary has taken."""

_ARCHIVED_TIMES = 2**35 * 1_000_000  # a primary may drop a member's time if it is further than this from 1970


class Uploader:
    def __init__(self, api: Api, type: str, transfer: Transfer, stored: Stored) -> None:
        self._api, self._type, self._transfer, self._stored = api, type, transfer, stored

    def jobs(self, files: Iterable[LocalFile]) -> Iterator[Callable[[], None]]:
        batch: list[LocalFile] = []
        size = 0
        for file in files:
            if file.size > SMALL_BLOB or abs(file.microseconds) >= _ARCHIVED_TIMES:
                yield partial(self._send_alone, file)
                continue
            batch.append(file)
            size += file.size
            if len(batch) == BATCH_COUNT or size >= BATCH_BYTES:
                yield partial(self._send_together, batch)
                batch, size = [], 0
        if batch:
            yield partial(self._send_together, batch)

    def _send_alone(self, file: LocalFile) -> None:
        """A FileTrouble cuts the upload off, so nothing is stored."""
        try:
            put = partial(self._api.put, content_type=guess_content_type(file.key), modified_at=file.modified_at)
            self._transfer.retry(lambda: put(self._type, file.key, self._transfer.watched(file.chunks())))
            self._transfer.copied(1, file.size)
            self._stored([file.key])
        except FileTrouble as trouble:
            self._transfer.failed(file.path, str(trouble))
        except GeoblobError as error:
            if error.code not in ("too_large", "digest_mismatch", "forbidden"):
                raise
            self._transfer.failed(file.path, error.detail)

    def _send_together(self, files: list[LocalFile]) -> None:
        unreadable: dict[str, str] = {}
        try:
            result = self._transfer.retry(lambda: self._api.put_archive(self._type, self._archive(files, unreadable)))
        except GeoblobError as error:
            if error.code != "too_large":
                raise
            for file in files:  # the site has tight limits; this finds the files that are over them
                self._send_alone(file)
            return
        self._transfer.copied(result.stored, result.bytes)
        skipped = {left.name for left in result.skipped}
        self._stored([file.key for file in files if file.path not in unreadable and printable(file.key) not in skipped])
        for name, reason in (*unreadable.items(), *((left.name, left.reason) for left in result.skipped)):
            self._transfer.failed(name, reason)

    def _archive(self, files: Iterable[LocalFile], unreadable: dict[str, str]) -> Iterator[bytes]:
        pending: list[bytes] = []
        size = 0
        unreadable.clear()  # of an earlier attempt
        for file in files:
            try:
                content = b"".join(file.chunks())
            except FileTrouble as trouble:
                unreadable[file.path] = str(trouble)
                continue
            headers = encode_headers(file.key, file.size, file.microseconds, hashlib.sha256(content).hexdigest())
            pending += (headers, content, bytes(-file.size % tarfile.BLOCKSIZE))
            if (size := size + file.size) >= CHUNK:
                self._transfer.moved(size)
                yield b"".join(pending)
                pending, size = [], 0
        self._transfer.moved(size)
        yield b"".join(pending) + bytes(2 * tarfile.BLOCKSIZE)
