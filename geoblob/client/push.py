"""What every push does, whatever its source: counting, deleting what is gone, and waiting for copies."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import BinaryIO

from pydantic import Field

from geoblob.client.api import Api
from geoblob.client.batches import Sender
from geoblob.client.bodies import Content, Measured, chunks_of, rereader
from geoblob.client.transfer import MirrorOptions, MirrorReport, Progress, Transfer
from shared.wire.blobs import guess_content_type
from shared.wire.errors import GeoblobError
from shared.wire.keys import canonical_type
from shared.wire.replication import SMALL_BLOB
from shared.wire.status import PrimaryStatus


class PushReport(MirrorReport):
    would_upload: list[str] = Field(default=[], description="In a dry run, the keys that `copied` counts.")


@dataclass(frozen=True)
class PushOptions(MirrorOptions):
    wait: int = 0
    timeout: float | None = None


class Push:
    def __init__(self, api: Api, type: str, options: PushOptions, progress: Progress) -> None:
        self.type, self.options, self.progress = type, options, progress
        self._transfer = Transfer(progress)
        self._report = self._transfer.report = PushReport()
        self.api = api._retrying(self._transfer.retry)
        self._sender = Sender(self.api, type, self._transfer, self._stored)
        self._awaited: list[str] = []
        self._refuse_hopeless_wait()

    def stream(self, source: BinaryIO, key: str) -> PushReport:
        blob = self.api.put(self.type, key, self._content_of(source), content_type=guess_content_type(key))
        self._transfer.copied(1, blob.size)
        self._stored([key])
        return self.finish()

    def finish(self, gone: Sequence[str] = ()) -> PushReport:
        """Delete these keys unless a guard refuses, and wait for the copies."""
        report = self._report
        self._transfer.finish()
        if gone and report.may_delete(len(gone), "blob", self.options.max_delete):
            if self.options.dry_run:
                report.deleted, report.would_delete = len(gone), list(gone)
            else:
                report.deleted = self.api.delete_keys(self.type, gone)
        return report if self.options.dry_run else self._once_verified()

    def _would_upload(self, key: str, size: int) -> None:
        self._report.would_upload.append(key)
        self._transfer.copied(1, size)

    def _content_of(self, source: BinaryIO) -> Content:
        """The source as an upload's content. A real file and a short stream can be sent again after an error."""
        if read := rereader(source):
            return replace(Measured.of(read), chunks=lambda: self._transfer.watched(read()))
        chunks, start, size = chunks_of(source), [], 0
        while size <= SMALL_BLOB and (chunk := next(chunks, None)):
            start.append(chunk)
            size += len(chunk)
        return b"".join(start) if size <= SMALL_BLOB else self._transfer.watched(chain(start, chunks))

    def _stored(self, keys: Iterable[str]) -> None:
        if self.options.wait:
            self._awaited.extend(keys)

    def _refuse_hopeless_wait(self) -> None:
        if not self.options.wait or not isinstance(status := self.api.status(), PrimaryStatus):
            return
        if (registered := len(status.secondaries)) < self.options.wait:
            detail = f"Cannot wait for {self.options.wait} secondaries: the primary has {registered}."
            raise GeoblobError("invalid_setting", detail)
        if (counts := status.types.get(canonical_type(self.type))) and not counts.replication_enabled:
            raise GeoblobError("invalid_setting", f"Cannot wait for copies: the replication of {self.type} is off.")

    def _once_verified(self) -> PushReport:
        if self.options.wait:
            self.progress.waiting(self.options.wait)
            try:
                self.api.wait_for_copies(self.type, self._awaited, self.options.wait, self.options.timeout)
            except GeoblobError as error:
                error.extra["report"] = self._report
                raise
        return self._report


def too_old(api: Api, wanted: str) -> GeoblobError:
    return GeoblobError("unsupported_protocol", f"{api.url} runs 0.1.0. Upgrade it to use {wanted}.")
