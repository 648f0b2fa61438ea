"""Making a prefix mirror a file or a folder: finding what differs, and what is gone."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import accumulate, chain

from geoblob.client.api import Api, is_unknown_route
from geoblob.client.excludes import excluded_by
from geoblob.client.push import Push, PushOptions, PushReport, too_old
from geoblob.client.transfer import Progress
from geoblob.client.upload import Change, Uploader
from shared.files import FileTrouble, Likeness, LocalFile
from shared.walk import Walk
from shared.wire.errors import GeoblobError
from shared.wire.files import FileEntry, Kind
from shared.wire.keys import check_any_key, check_key, check_prefix

_THREADS = 2


class FilePush(Push):
    def __init__(self, api: Api, path: str, type: str, prefix: str, options: PushOptions, progress: Progress) -> None:
        prefix = check_prefix(prefix)
        excluded = excluded_by(options.exclude, prefix)
        super().__init__(api, type, options, progress)
        self.walk = Walk(path, prefix, self._transfer.failed, options.archive, excluded, self._leave_out)
        self.failed_paths = self._transfer.failed_names
        self.gone: list[str] = []
        """With the option `delete`, the keys that have turned out to have a blob and no file."""
        self._site_file_keys: set[str] = set()
        self._keeps_modes = True

    def run(self) -> PushReport:
        self.send(self.all_changes())
        return self.finish(self.gone)

    def all_files(self) -> Iterator[LocalFile]:
        """Walk the whole source. With the option `delete`, it raises if there is no file."""
        files = self.walk.everything()
        return _fit_to_mirror(self.walk.top, files) if self.options.delete else files

    def all_changes(self) -> Iterator[Change]:
        return self._changed(self.all_files(), self._all_blobs())

    def changes_at(self, keys: Collection[str], is_ready: Callable[[LocalFile], bool]) -> Iterator[Change]:
        """The changes of exactly these keys. The site is not asked about a file that is not ready."""
        files = {key: file for key in sorted(keys) for file in self.walk.only(key)}
        early = {key for key, file in files.items() if not is_ready(file)}
        asked = [key for key in sorted(keys) if key not in early and _can_be_path(key) and not self._is_left_out(key)]
        ready = (file for key, file in files.items() if key not in early)
        return self._changed(ready, self.api._files_at(self.type, asked))

    def changes_under(self, folder: str) -> Iterator[Change]:
        """The changes of a folder, whose key ends in a slash, and of all in it."""
        files = self.walk.only(folder, recursive=True)
        blobs = self.api._files(self.type, folder) if _can_be_path(folder) else ()
        return self._changed(files, (blob for blob in blobs if blob[0] != folder[:-1]))

    def send(self, changes: Iterable[Change]) -> None:
        if not self.options.dry_run:
            uploader = Uploader(self._sender)
            self._transfer.run((uploader.jobs if self._keeps_modes else uploader.jobs_for_0_1_0)(changes), _THREADS)
            return
        for file, has_same_bytes in changes:
            if has_same_bytes:
                self._transfer.unchanged(1, retimed=1)
            else:
                self._would_upload(file.key, file.size)

    def _all_blobs(self) -> Iterator[FileEntry]:
        blobs = self.api._files(self.type, self.walk.prefix)
        try:
            return chain([first], blobs) if (first := next(blobs, None)) else blobs
        except GeoblobError as error:
            if not is_unknown_route(error):
                raise
        if self.options.archive:
            raise too_old(self.api, "-a")
        self._keeps_modes = False
        return ((*blob, None, None) for blob in self.api.inventory(self.type, self.walk.prefix))

    def _changed(self, files: Iterable[LocalFile], blobs: Iterator[FileEntry]) -> Iterator[Change]:
        """The files to send: new, changed, or with a damaged blob. Both inputs are in order of key."""
        blob, unchanged = next(blobs, None), 0
        for file in files:
            while blob and blob[0] < file.key:
                self._note_gone([blob])
                blob = next(blobs, None)
            if not blob or blob[0] != file.key:
                yield Change(file)
                continue
            if change := self._change_from(blob, file):
                yield change
            else:
                unchanged += 1
                self._stored((file.key,))
            blob = next(blobs, None)
        self._transfer.unchanged(unchanged)
        if blob:
            self._note_gone(chain([blob], blobs))

    def _change_from(self, blob: FileEntry, file: LocalFile) -> Change | None:
        _, size, microseconds, sha256, sound, info, _ = blob
        info = info if self._keeps_modes else file.info.stored
        likeness = file.compare(size, microseconds, sha256, info, archive=self.options.archive)
        if likeness == Likeness.DIFFERENT or not sound:
            return Change(file)
        if self.options.checksum or likeness == Likeness.SAME_SIZE:
            file = _hashed(file)
            if file.known_sha256 != sha256:
                return Change(file)
        return None if likeness == Likeness.SAME else Change(file._replace(known_sha256=sha256), has_same_bytes=True)

    def _note_gone(self, blobs: Iterable[FileEntry]) -> None:
        if self.options.delete:
            self.gone += (key for key, *_ in blobs if not self._stays(key))

    def _stays(self, key: str) -> bool:
        """Whether a blob that has no file is spared. Without `archive` the walk gives no folders, but they count."""
        walk = self.walk
        if key == walk.prefix or self._is_left_out(key) or (walk.excluded and walk.excluded(key)):
            return True
        is_folder = key.endswith("/") and not walk.archive and _can_be_path(key) and os.path.isdir(walk.path_of(key))
        return is_folder or key == walk.top_key

    def _leave_out(self, folder: str, keys: list[str]) -> None:
        self._transfer.left_out(folder)
        self._site_file_keys.update(keys)

    def _is_left_out(self, key: str) -> bool:
        """Whether it names one of a site's own files, or something inside one. Such a blob stays, as if excluded."""
        return bool(self._site_file_keys) and not self._site_file_keys.isdisjoint(
            accumulate(key.split("/"), "{}/{}".format)
        )


def _fit_to_mirror(path: str, files: Iterator[LocalFile]) -> Iterator[LocalFile]:
    if not os.path.isdir(path):
        raise GeoblobError("invalid_setting", f"--delete needs a folder, and {path} is none.")
    first = []
    for file in files:
        first.append(file)
        if file.info.kind != Kind.FOLDER:
            return chain(first, files)
    detail = f"Found no file to push in {path}, so --delete is refused. Is its disk mounted, and can it be read?"
    raise GeoblobError("empty_source", detail)


def _hashed(file: LocalFile) -> LocalFile:
    try:
        return file._replace(known_sha256=file.sha256())
    except FileTrouble:  # the upload reports it
        return file


def _can_be_path(key: str) -> bool:
    with suppress(GeoblobError):
        return bool(check_key(check_any_key(key).removesuffix("/")))
    return False
