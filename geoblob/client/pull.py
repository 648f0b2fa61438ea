"""Downloading blobs, and going on from where a connection broke."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from pydantic import Field

from geoblob.client.api import Api
from geoblob.client.retries import is_transient
from geoblob.client.surplus import Surplus
from geoblob.client.target import (
    InTheWay,
    holds,
    make_folder,
    make_subfolder,
    place_for,
    stands_for_folder,
    with_clashes,
    write_file,
)
from geoblob.client.transfer import MirrorReport, Progress, Transfer, TransferReport
from shared.files import FileTrouble
from shared.wire.blobs import Blob
from shared.wire.errors import GeoblobError
from shared.wire.keys import check_prefix, name_as_key
from shared.wire.status import AnyStatus, PrimaryStatus

_THREADS = 4
_OF_ONE_BLOB = {"not_found", "blob_unavailable", "blob_deleted", "precondition_failed", "invalid_key"}

Named = Iterable[tuple[Blob, str]]
"""Blobs, each with its name inside the target."""


class PullReport(MirrorReport):
    would_download: list[str] = Field(default=[], description="In a dry run, the keys that `copied` counts.")


class Pull:
    def __init__(
        self, api: Api, type: str, local: bool, progress: Progress, dry_run: bool = False, as_of: datetime | None = None
    ) -> None:
        self._as_of = as_of
        self._transfer = Transfer(progress)
        self._report = self._transfer.report = PullReport()
        self._api, self._type, self._local, self._dry_run = api._retrying(self._transfer.retry), type, local, dry_run
        self._surplus: Surplus | None = None
        self._blocked: dict[str, tuple[Blob, InTheWay]] = {}

    def into_path(self, prefix: str, path: str, delete: bool, max_delete: int | None) -> PullReport:
        if delete:
            self._report.delete_refused = _why_stale(self._api.status())
        folder, named = self._places(prefix, path, delete)
        if delete:
            self._surplus = Surplus(folder, self._transfer)
        if not self._dry_run:
            make_folder(folder)
        self._transfer.run(self._jobs(named, folder), _THREADS)
        if self._surplus:
            self._delete(self._surplus, folder, max_delete)
        advice = "" if delete else " Remove it, or have `pull --delete` remove all that is no blob's."
        for blob, obstacle in self._blocked.values():
            self._transfer.failed(blob.key, f"{obstacle}{advice}")
        self._report.would_download.sort()
        self._transfer.finish()
        return self._report

    def into_stream(self, key: str, output: BinaryIO) -> TransferReport:
        """Write one blob to a stream. The last chunk is held back until the whole is known to be right."""
        blob, digest, held = self._blob_of(key), hashlib.sha256(), b""
        self._transfer.found(blob.size)
        for chunk in self._read(blob, 0):
            output.write(held)
            digest.update(held := chunk)
            self._transfer.moved(len(chunk))
        if digest.hexdigest() != blob.sha256:
            raise GeoblobError("digest_mismatch", "What arrived does not match the blob's SHA-256. Discard the output.")
        output.write(held)
        output.flush()
        self._transfer.copied(1, blob.size)
        return self._transfer.report

    def _blob_of(self, key: str) -> Blob:
        if not self._as_of:
            return self._api.checksum(self._type, key)
        if (first := next(self._api.blobs(self._type, key, as_of=self._as_of), None)) and first.key == key:
            return first
        raise GeoblobError("not_found", f"There was no blob {self._type}/{key} then.")

    def _places(self, prefix: str, path: str, delete: bool) -> tuple[Path, Named]:
        """The folder to write into, and what to write."""
        folder_only, prefix = prefix.endswith("/"), check_prefix(prefix)
        blobs = self._api.blobs(self._type, prefix, as_of=self._as_of)
        listing = (blob for blob in blobs if not (folder_only and blob.key == prefix))
        if not (first := list(islice(listing, 2))):
            raise GeoblobError(
                "not_found", f"There {'was' if self._as_of else 'is'} no blob under {self._type}/{prefix}."
            )
        if first[0].key != prefix:
            return Path(path), self._named(chain(first, listing), prefix)
        if delete:
            detail = f"--delete needs a folder, and {self._type}/{prefix} is a blob. A folder's name ends in a slash."
            raise GeoblobError("invalid_setting", detail)
        if len(first) > 1:
            reason = "It is a folder with the name of this blob. End the name in a slash to pull it."
            self._transfer.failed(f"{prefix}/", reason)
        target = Path(path).resolve()  # the user's own link leads where they mean
        if target.is_dir() or path.endswith("/"):
            return target, [(first[0], prefix.rpartition("/")[2])]
        return target.parent, [(first[0], name_as_key(target.name))]

    def _named(self, blobs: Iterable[Blob], prefix: str) -> Named:
        for blob, clash in with_clashes(blobs):
            if clash:
                self._transfer.failed(blob.key, clash)
            else:
                yield blob, blob.key[len(prefix) + 1 :] if prefix else blob.key

    def _jobs(self, named: Named, folder: Path) -> Iterator[Callable[[], None]]:
        for blob, name in named:
            if not stands_for_folder(blob):
                self._transfer.found(blob.size)
                yield partial(self._fetch, blob, folder, name)
            elif not self._dry_run:
                with self._failing_alone(blob):
                    make_subfolder(folder, name)

    def _fetch(self, blob: Blob, folder: Path, name: str) -> None:
        with self._failing_alone(blob):
            try:
                if not self._dry_run:
                    was_copied = self._download(blob, folder, name)
                elif was_copied := not holds(place_for(folder, name, make_folders=False), blob):
                    self._report.would_download.append(blob.key)
            except InTheWay as obstacle:
                self._blocked[name] = blob, obstacle
                return
            self._transfer.finished(blob.size, was_copied=was_copied)
        if self._surplus:
            self._surplus.keep(name)

    def _delete(self, surplus: Surplus, folder: Path, most: int | None) -> None:
        """Delete the surplus, and put in place the blobs that it was in the way of."""
        report, paths = self._report, surplus.paths()
        if not report.may_delete(len(paths), "file", most):
            return
        if self._dry_run:
            report.deleted, report.would_delete = len(paths), paths
            for blob, _ in self._blocked.values():
                report.would_download.append(blob.key)
                self._transfer.copied(1, blob.size)
            self._blocked.clear()
        elif self._blocked:
            with TemporaryDirectory(prefix=".geoblob-", dir=folder) as aside:
                self._replace(surplus, paths, Path(aside), folder)
        else:
            report.deleted = surplus.delete(paths, ())

    def _replace(self, surplus: Surplus, paths: list[str], aside: Path, folder: Path) -> None:
        """Put blobs where surplus files are. They are downloaded first, so nothing is deleted for one that is lost."""

        def download(name: str) -> None:
            blob, _ = blocked = self._blocked.pop(name)
            with self._failing_alone(blob):
                self._download(blob, aside, name)
                self._blocked[name] = blocked

        self._transfer.run([partial(download, name) for name in self._blocked], _THREADS)
        if self._report.may_delete(len(paths), "file", None):
            self._report.deleted = surplus.delete(paths, self._blocked)
            while self._blocked:
                name, (blob, _) = self._blocked.popitem()
                with self._failing_alone(blob):
                    place_for(aside, name).replace(place_for(folder, name))
                    self._transfer.copied(1, blob.size)

    def _download(self, blob: Blob, folder: Path, name: str) -> bool:
        def write(version: Blob) -> bool:
            return write_file(folder, name, version, partial(self._read, version), self._transfer)

        try:
            return write(blob)
        except GeoblobError as error:
            if error.code != "precondition_failed":
                raise
            return write(self._blob_of(blob.key))  # it has been replaced since it was listed

    @contextmanager
    def _failing_alone(self, blob: Blob) -> Iterator[None]:
        """An error that concerns only this blob is reported, and the pull goes on."""
        try:
            yield
        except OSError as error:
            self._transfer.failed(blob.key, error)
        except FileTrouble as trouble:
            self._transfer.failed(blob.key, str(trouble))
        except GeoblobError as error:
            if error.code not in _OF_ONE_BLOB:
                raise
            self._transfer.failed(blob.key, error.detail)

    def _read(self, blob: Blob, position: int) -> Iterator[bytes]:
        """An attempt that brings some bytes starts the timeout anew."""

        def begin() -> Iterator[bytes]:
            chunks = filter(None, self._api.stream_rest(blob, position, local=self._local, as_of=self._as_of))
            if not (first := next(chunks, None)):
                raise GeoblobError("connection_lost", "The answer ended early.")
            return chain([first], chunks)

        while position < blob.size:
            chunks = self._transfer.retry(begin)
            try:
                for chunk in chunks:
                    position += len(chunk)
                    yield chunk
            except GeoblobError as error:
                if not is_transient(error):
                    raise


def _why_stale(status: AnyStatus) -> str | None:
    """Why the site's listing may lack blobs that exist. A deleted file has no trash, so nothing is deleted then."""
    if isinstance(status, PrimaryStatus):
        is_current = not status.fenced
    else:
        end = status.primary_position
        is_current = not status.relisting and end is not None and status.position >= end
    return None if is_current else f"{status.name} may not know every blob yet. Try again, or pull from the primary."
