"""Sending files: small ones in tar archives, large ones alone, and only the time of those that a primary has."""

import hashlib
import tarfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from geoblob.client.api import Api, is_unknown_route
from geoblob.client.bodies import Measured, Repeatable
from geoblob.client.retries import is_damage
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


class Change(NamedTuple):
    file: LocalFile
    only_time: bool = False
    """Its blob has the same bytes."""


class Uploader:
    def __init__(self, api: Api, type: str, transfer: Transfer, stored: Stored) -> None:
        self._api, self._type, self._transfer, self._stored = api, type, transfer, stored

    def jobs(self, changes: Iterable[Change]) -> Iterator[Callable[[], None]]:
        batch: list[LocalFile] = []
        retimed: list[LocalFile] = []
        size = 0
        for file, only_time in changes:
            if only_time:
                retimed.append(file)
                if len(retimed) == BATCH_COUNT:
                    yield partial(self._send_times, retimed)
                    retimed = []
                continue
            self._transfer.found(file.size)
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
        if retimed:
            yield partial(self._send_times, retimed)

    def _send_times(self, files: list[LocalFile]) -> None:
        """Send new times alone. A file is uploaded after all if its blob has changed, or the primary is too old."""
        may_write = True
        try:
            missed = set(self._api.touch(self._type, [(file.key, file.sha256(), file.modified_at) for file in files]))
        except GeoblobError as error:
            if error.code == "forbidden":  # a `create` token changes no blob, and the bytes are there
                missed, may_write = set(), False
            elif error.code == "too_large" or is_unknown_route(error):
                missed = {file.key for file in files}
            else:
                raise
        there = [file.key for file in files if file.key not in missed]
        self._transfer.unchanged(len(there), retimed=len(there) * may_write)
        self._stored(there)
        for job in self.jobs(Change(file) for file in files if file.key in missed):
            job()

    def _send_alone(self, file: LocalFile) -> None:
        """A FileTrouble cuts the upload off, so nothing is stored."""
        try:
            body = Measured(
                file.size, file.sha256(self._transfer.hashing), lambda: self._transfer.watched(file.chunks())
            )
            content_type = guess_content_type(file.key)
            self._api.put(self._type, file.key, body, content_type=content_type, modified_at=file.modified_at)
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
            result = self._api.put_archive(self._type, Repeatable(partial(self._archive, files, unreadable)))
        except GeoblobError as error:
            if error.code != "too_large" and not is_damage(error):
                raise
            for file in files:
                if is_damage(error):
                    self._transfer.failed(file.path, f"It was damaged on its way up, again and again. {error.detail}")
                else:  # the site has tight limits; this finds the files that are over them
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
