"""What every pull does, whatever its target: listing blobs, and reading them on from where a connection broke."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import chain, islice
from typing import BinaryIO
from uuid import UUID

from pydantic import Field

from geoblob.client.api import Api, is_unknown_route
from geoblob.client.excludes import excluded_by
from geoblob.client.retries import is_transient
from geoblob.client.target.places import name_under, stands_for_folder
from geoblob.client.transfer import MirrorOptions, MirrorReport, Progress, Transfer, TransferReport
from shared.files import FileTrouble
from shared.wire.blobs import Blob
from shared.wire.errors import GeoblobError
from shared.wire.keys import check_prefix
from shared.wire.replication import SMALL_BLOB
from shared.wire.status import AnyStatus, PrimaryStatus

_ERRORS_OF_ONE_BLOB = {"not_found", "blob_unavailable", "blob_deleted", "precondition_failed", "invalid_key"}


class PullReport(MirrorReport):
    would_download: list[str] = Field(default=[], description="In a dry run, the keys that `copied` counts.")


@dataclass(frozen=True)
class PullOptions(MirrorOptions):
    local: bool = False
    as_of: datetime | None = None


class Pull:
    def __init__(self, api: Api, type: str, options: PullOptions, progress: Progress) -> None:
        self._transfer = Transfer(progress)
        self._report = self._transfer.report = PullReport()
        self._api, self._type, self._options = api._retrying(self._transfer.retry), type, options
        self._excluded = excluded_by(options.exclude, "")
        """Takes a name in the target, not a key."""
        self._sends_many = True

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
        if not self._options.as_of:
            return self._api.checksum(self._type, key)
        if (first := next(self._api.blobs(self._type, key, as_of=self._options.as_of), None)) and first.key == key:
            return first
        raise GeoblobError("not_found", f"There was no blob {self._type}/{key} then.")

    def _listed(self, prefix: str) -> Blob | Iterable[tuple[Blob, str]]:
        """The one blob that the prefix names, or else those under it that are not excluded, with their names there."""
        folder_only, prefix = prefix.endswith("/"), check_prefix(prefix)
        if self._options.delete:
            self._report.delete_refused = _why_stale(self._api.status())
        blobs = self._api.blobs(self._type, prefix, as_of=self._options.as_of)
        listing = (blob for blob in blobs if not (folder_only and blob.key == prefix))
        if not (first := list(islice(listing, 2))):
            raise GeoblobError(
                "not_found", f"There {'was' if self._options.as_of else 'is'} no blob under {self._type}/{prefix}."
            )
        if first[0].key != prefix:
            named = ((blob, name_under(prefix, blob.key)) for blob in self._unless_empty(chain(first, listing)))
            return (each for each in named if not (self._excluded and each[1] and self._excluded(each[1])))
        if self._options.delete:
            detail = f"--delete needs a folder, and {self._type}/{prefix} is a blob. A folder's name ends in a slash."
            raise GeoblobError("invalid_setting", detail)
        if len(first) > 1:
            reason = "It is a folder with the name of this blob. End the name in a slash to pull it."
            self._transfer.failed(f"{prefix}/", reason)
        return first[0]

    def _unless_empty(self, blobs: Iterable[Blob]) -> Iterator[Blob]:
        """Pass them on, and refuse deletes if all are folders, as those of an unmounted disk would be."""
        has_a_file = False
        for blob in blobs:
            has_a_file = has_a_file or not stands_for_folder(blob)
            yield blob
        if self._options.delete and not has_a_file:
            self._report.delete_refused = "There are only folders under the prefix."

    def _small_contents(self, blobs: Sequence[Blob]) -> dict[UUID, bytes]:
        """As many of the blobs as one request can bring. The rest must be read alone."""
        small = [blob for blob in blobs if 0 < blob.size <= SMALL_BLOB]
        try:
            return self._api._contents(self._type, small) if len(small) > 1 and self._sends_many else {}
        except GeoblobError as error:
            if not is_unknown_route(error):
                raise
            self._sends_many = False  # it runs 0.1.0
            return {}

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
            if error.code not in _ERRORS_OF_ONE_BLOB:
                raise
            self._transfer.failed(blob.key, error.detail)

    def _read(self, blob: Blob, position: int) -> Iterator[bytes]:
        """The blob's bytes from `position` on, resumed after each break. Progress starts the timeout anew."""

        def begin() -> Iterator[bytes]:
            chunks = filter(
                None, self._api.stream_rest(blob, position, local=self._options.local, as_of=self._options.as_of)
            )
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
