"""Making a prefix mirror a file or a folder: finding what differs, uploading it, and deleting what is gone."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain
from typing import BinaryIO

from pydantic import Field

from geoblob.client.api import Api
from geoblob.client.bodies import Content, Measured, chunks_of, rereader
from geoblob.client.excludes import excluded_by
from geoblob.client.transfer import MirrorReport, Progress, Transfer
from geoblob.client.upload import Change, Uploader
from shared.files import FileTrouble, LocalFile, files_at
from shared.wire.blobs import InventoryEntry, guess_content_type
from shared.wire.errors import GeoblobError
from shared.wire.keys import check_prefix
from shared.wire.replication import SMALL_BLOB
from shared.wire.status import PrimaryStatus

_THREADS = 2


class PushReport(MirrorReport):
    would_upload: list[str] = Field(default=[], description="In a dry run, the keys that `copied` counts.")


@dataclass
class Push:
    api: Api
    type: str
    progress: Progress
    wait: int
    timeout: float | None

    def __post_init__(self) -> None:
        self._transfer = Transfer(self.progress)
        self._report = self._transfer.report = PushReport()
        self.api = self.api._retrying(self._transfer.retry)
        self._awaited: list[str] = []
        self._gone: list[str] = []
        self._of_sites: set[str] = set()

    def path(
        self,
        path: str,
        prefix: str,
        exclude: Sequence[str],
        checksum: bool,
        delete: bool,
        max_delete: int | None,
        dry_run: bool,
    ) -> PushReport:
        prefix = check_prefix(prefix)
        excluded = excluded_by(exclude, prefix)
        files = files_at(path, prefix, self._transfer.failed, excluded, self._leave_out)
        if delete:
            files = _fit_to_mirror(path, files)
        self._refuse_hopeless_wait()
        changed = self._changed(files, self.api.inventory(self.type, prefix), checksum, delete)
        if dry_run:
            for file, only_time in changed:
                if only_time:
                    self._transfer.unchanged(1, retimed=1)
                else:
                    self._report.would_upload.append(file.key)
                    self._transfer.copied(1, file.size)
            self._transfer.finish()
        else:
            self._transfer.run(Uploader(self.api, self.type, self._transfer, self._stored).jobs(changed), _THREADS)
        unmatched = (key for key in self._gone if key != prefix and not self._is_left_out(key))
        if gone := [key for key in unmatched if not (excluded and excluded(key))]:
            self._delete(gone, max_delete, dry_run)
        return self._report if dry_run else self._once_verified()

    def stream(self, source: BinaryIO, key: str) -> PushReport:
        self._refuse_hopeless_wait()
        blob = self.api.put(self.type, key, self._content_of(source), content_type=guess_content_type(key))
        self._transfer.copied(1, blob.size)
        self._stored([key])
        return self._once_verified()

    def _content_of(self, source: BinaryIO) -> Content:
        """A real file, and a short stream, can be sent again after an error."""
        if read := rereader(source):
            return replace(Measured.of(read), chunks=lambda: self._transfer.watched(read()))
        chunks, start, size = chunks_of(source), [], 0
        while size <= SMALL_BLOB and (chunk := next(chunks, None)):
            start.append(chunk)
            size += len(chunk)
        return b"".join(start) if size <= SMALL_BLOB else self._transfer.watched(chain(start, chunks))

    def _changed(
        self, files: Iterable[LocalFile], blobs: Iterator[InventoryEntry], checksum: bool, note_gone: bool
    ) -> Iterator[Change]:
        """The files to send: new, changed, or with a damaged blob. Both inputs are in order of key."""
        blob, unchanged = next(blobs, None), 0
        for file in files:
            while blob and blob[0] < file.key:
                if note_gone:
                    self._gone.append(blob[0])
                blob = next(blobs, None)
            if not blob or blob[0] != file.key:
                yield Change(file)
                continue
            (_, size, modified_at, sha256, sound), blob = blob, next(blobs, None)
            is_same, has_same_time = sound and size == file.size, modified_at == file.microseconds
            if is_same and (checksum or not has_same_time):
                file = _hashed(file)
                is_same = file.known_sha256 == sha256
            if is_same and has_same_time:
                unchanged += 1
                self._stored((file.key,))
            else:
                yield Change(file, only_time=is_same)
        self._transfer.unchanged(unchanged)
        if note_gone and blob:
            self._gone += (key for key, *_ in chain([blob], blobs))

    def _leave_out(self, folder: str, keys: list[str]) -> None:
        self._transfer.left_out(folder)
        self._of_sites.update(keys)

    def _is_left_out(self, key: str) -> bool:
        """Whether it names one of a site's own files, or something inside one. Such a blob stays, as if excluded."""
        return not self._of_sites.isdisjoint(accumulate(key.split("/"), "{}/{}".format))

    def _delete(self, keys: list[str], most: int | None, dry_run: bool) -> None:
        report = self._report
        if not report.may_delete(len(keys), "blob", most):
            return
        if dry_run:
            report.deleted, report.would_delete = len(keys), keys
        else:
            report.deleted = self.api.delete_keys(self.type, keys)

    def _stored(self, keys: Iterable[str]) -> None:
        if self.wait:
            self._awaited.extend(keys)

    def _refuse_hopeless_wait(self) -> None:
        if not self.wait or not isinstance(status := self.api.status(), PrimaryStatus):
            return
        if (registered := len(status.secondaries)) < self.wait:
            detail = f"Cannot wait for {self.wait} secondaries: the primary has {registered}."
            raise GeoblobError("invalid_setting", detail)
        if self.type in status.types and not status.types[self.type].replication_enabled:
            raise GeoblobError("invalid_setting", f"Cannot wait for copies: the replication of {self.type} is off.")

    def _once_verified(self) -> PushReport:
        if self.wait:
            self.progress.waiting(self.wait)
            try:
                self.api.wait_for_copies(self.type, self._awaited, self.wait, self.timeout)
            except GeoblobError as error:
                error.extra["report"] = self._report
                raise
        return self._report


def _fit_to_mirror(path: str, files: Iterator[LocalFile]) -> Iterator[LocalFile]:
    if not os.path.isdir(path):
        raise GeoblobError("invalid_setting", f"--delete needs a folder, and {path} is none.")
    if not (first := next(files, None)):
        detail = f"Found no file to push in {path}, so --delete is refused. Is its disk mounted, and can it be read?"
        raise GeoblobError("empty_source", detail)
    return chain([first], files)


def _hashed(file: LocalFile) -> LocalFile:
    try:
        return file._replace(known_sha256=file.sha256())
    except FileTrouble:  # the upload reports it
        return file
