"""Downloading blobs, and going on from where a connection broke."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

from geoblob.client.api import Api
from geoblob.client.retries import is_transient
from geoblob.client.target import make_folder, with_clashes, write_file
from geoblob.client.transfer import Progress, Transfer, TransferReport
from shared.files import FileTrouble
from shared.wire.blobs import Blob
from shared.wire.errors import GeoblobError
from shared.wire.keys import check_key, check_prefix

_THREADS = 4
_OF_ONE_BLOB = {"not_found", "blob_unavailable", "precondition_failed"}


class Pull:
    def __init__(self, api: Api, type: str, local: bool, progress: Progress) -> None:
        self._transfer = Transfer(progress)
        self._api, self._type, self._local = api._retrying(self._transfer.retry), type, local

    def into_path(self, prefix: str, path: str) -> TransferReport:
        folder_only, prefix = prefix.endswith("/"), check_prefix(prefix)
        listing = (blob for blob in self._api.blobs(self._type, prefix) if not (folder_only and blob.key == prefix))
        if not (first := list(islice(listing, 2))):
            raise GeoblobError("not_found", f"There is no blob under {self._type}/{prefix}.")
        target = Path(path)
        if first[0].key == prefix:
            if len(first) > 1:
                reason = "It is a folder with the name of this blob. End the name in a slash to pull it."
                self._transfer.failed(f"{prefix}/", reason)
            target = target.resolve()  # the user's own link leads where they mean
            into_folder = target.is_dir() or path.endswith("/")
            folder, name = (target, prefix.rpartition("/")[2]) if into_folder else (target.parent, target.name)
            named: Iterable[tuple[Blob, str]] = [(first[0], name)]
        else:
            folder, named = target, self._named(chain(first, listing), prefix)
        make_folder(folder)

        def jobs() -> Iterator[Callable[[], None]]:
            for blob, name in named:
                self._transfer.found(blob.size)
                yield partial(self._download, blob, folder, name)

        return self._transfer.run(jobs(), _THREADS)

    def into_stream(self, key: str, output: BinaryIO) -> TransferReport:
        """The last chunk is held back until the whole is known to be right."""
        blob, digest, held = self._api.checksum(self._type, key), hashlib.sha256(), b""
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

    def _named(self, blobs: Iterable[Blob], prefix: str) -> Iterator[tuple[Blob, str]]:
        for blob, clash in with_clashes(blobs):
            if clash:
                self._transfer.failed(blob.key, clash)
            else:  # checked again, because a site's answer must not be able to name a place outside the target
                yield blob, check_key(blob.key[len(prefix) + 1 :] if prefix else blob.key)

    def _download(self, blob: Blob, folder: Path, name: str) -> None:
        def write(version: Blob) -> None:
            write_file(folder, name, version, partial(self._read, version), self._transfer)

        try:
            try:
                write(blob)
            except GeoblobError as error:
                if error.code != "precondition_failed":
                    raise
                write(self._api.checksum(blob.type, blob.key))  # it has been replaced since it was listed
        except OSError as error:
            self._transfer.failed(blob.key, error)
        except FileTrouble as trouble:
            self._transfer.failed(blob.key, str(trouble))
        except GeoblobError as error:
            if error.code not in _OF_ONE_BLOB:
                raise
            self._transfer.failed(blob.key, error.detail)

    def _read(self, blob: Blob, position: int) -> Iterator[bytes]:
        """An attempt that brings some bytes starts the patience anew."""

        def begin() -> Iterator[bytes]:
            chunks = filter(None, self._api.stream_rest(blob, position, local=self._local))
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
