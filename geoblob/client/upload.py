"""Sending files, or only the time and mode of those whose bytes a primary has."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from geoblob.client.batches import ERRORS_OF_ONE_UPLOAD, Opened, Outgoing, Sender
from geoblob.client.bodies import Measured
from geoblob.client.retries import is_damage
from geoblob.client.transfer import grouped
from shared.files import FileTrouble, LocalFile
from shared.wire.errors import GeoblobError
from shared.wire.replication import BATCH_BYTES, BATCH_COUNT

Job = Callable[[], None]

_READ_ONCE_UP_TO = 2**13
"""Such files wait in memory between being hashed and being sent. Larger ones are read again."""
_WORTH_ASKING = 2**14
"""Fewer bytes than this are sent sooner than a question about them is answered."""


class Change(NamedTuple):
    file: LocalFile
    has_same_bytes: bool = False
    """Then the file's `known_sha256` is its blob's."""


class Uploader:
    def __init__(self, sender: Sender) -> None:
        self._sender, self._transfer = sender, sender.transfer

    def jobs(self, changes: Iterable[Change]) -> Iterator[Job]:
        for group in grouped(
            changes, lambda change: 0 if change.has_same_bytes else change.file.size, BATCH_COUNT, BATCH_BYTES
        ):
            if retimed := [file for file, has_same_bytes in group if has_same_bytes]:
                yield partial(self._send_times, retimed)
            if files := [file for file, has_same_bytes in group if not has_same_bytes]:
                for file in files:
                    self._transfer.found(file.size)
                yield partial(self._send_files, files)

    def jobs_for_0_1_0(self, changes: Iterable[Change]) -> Iterator[Job]:
        """A job for each file, since 0.1.0 takes neither batches nor times."""
        for file, _ in changes:
            self._transfer.found(file.size)
            yield partial(self._put, file)

    def _send_files(self, files: list[LocalFile]) -> None:
        """Upload a group. Bytes that the primary holds under any key, as after a rename, are not sent again."""
        blobs = []
        for file in files:
            try:
                if file.size <= _READ_ONCE_UP_TO:
                    file = file._replace(content=b"".join(file.chunks()))
                blobs.append(
                    Outgoing(file.path, file.key, file.size, partial(_open, file), file.sha256(self._transfer.hashing))
                )
            except FileTrouble as trouble:
                self._transfer.failed(file.path, str(trouble))
        if sum(blob.size for blob in blobs) > _WORTH_ASKING and (held := self._held_among(blobs)):
            refused = self._sender.send_held([blob for blob in blobs if blob.sha256 in held])
            blobs = [*(blob for blob in blobs if blob.sha256 not in held), *refused]
        if blobs:
            self._sender.send(blobs)

    def _held_among(self, blobs: list[Outgoing]) -> set[str]:
        try:
            return self._sender.api._held({blob.sha256 for blob in blobs if blob.sha256})
        except GeoblobError as error:
            if error.code not in ("too_large", "invalid_request"):  # too large for a proxy, or damaged on its way
                raise
            return set()

    def _send_times(self, files: list[LocalFile]) -> None:
        """Send new times and modes alone. A file is uploaded after all if its blob has changed meanwhile."""
        api, type, transfer, stored = self._sender
        may_write = True
        try:
            missed = set(api.touch(type, [(file.key, file.sha256(), file.modified_at, file.info) for file in files]))
        except GeoblobError as error:
            if error.code == "forbidden":  # a `create` token changes no blob, and the bytes are there
                missed, may_write = set(), False
            elif error.code == "too_large":
                missed = {file.key for file in files}
            else:
                raise
        there = [file.key for file in files if file.key not in missed]
        transfer.unchanged(len(there), retimed=len(there) * may_write)
        stored(there)
        for job in self.jobs(Change(file._replace(known_sha256=None)) for file in files if file.key in missed):
            job()

    def _put(self, file: LocalFile) -> None:
        """Upload one file in a request of its own. A FileTrouble cuts the upload off, so nothing is stored."""
        api, type, transfer, stored = self._sender
        try:
            body = Measured(file.size, file.sha256(transfer.hashing), lambda: transfer.watched(file.chunks()))
            api.put(type, file.key, body, content_type=file.content_type, modified_at=file.modified_at)
            transfer.copied(1, file.size)
            stored([file.key])
        except FileTrouble as trouble:
            transfer.failed(file.path, str(trouble))
        except GeoblobError as error:
            if error.code not in ERRORS_OF_ONE_UPLOAD and not is_damage(error):
                raise
            transfer.failed(file.path, error.detail)


def _open(file: LocalFile) -> Opened:
    head = {"content_type": file.content_type, "modified": file.microseconds, "attributes": {"file": file.info.stored}}
    return head, file.chunks()
