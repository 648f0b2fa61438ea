"""Making a prefix mirror a place in a bucket. Nothing is written to this machine's disk."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

from geoblob.client.api import Api, is_unknown_route
from geoblob.client.batches import Opened, Outgoing
from geoblob.client.buckets.connection import CONNECTIONS, Connection
from geoblob.client.buckets.place import Object, Place, pages_of
from geoblob.client.buckets.reading import Reading, WrongBytes
from geoblob.client.chunks import digest_of
from geoblob.client.excludes import excluded_by
from geoblob.client.push import Push, PushOptions, PushReport, too_old
from geoblob.client.transfer import Progress, grouped
from shared.files import FileTrouble
from shared.wire.errors import GeoblobError
from shared.wire.files import TOP_OF_TYPE, FileEntry
from shared.wire.keys import check_any_key, check_prefix
from shared.wire.replication import SMALL_BLOB

_THREADS = 4
_GROUP, _GROUP_BYTES = 500, 8 * 2**20


class _Wanted(NamedTuple):
    object: Object
    key: str
    unless_sha256: str | None = None
    """It looks unchanged, and is copied only if its bytes are not these."""


class BucketPush(Push):
    def __init__(self, api: Api, url: str, type: str, prefix: str, options: PushOptions, progress: Progress) -> None:
        self._place, self._prefix = Place.parse(url), check_prefix(prefix)
        self._excluded = excluded_by(options.exclude, self._prefix)
        self._bucket = Connection(self._place.bucket)
        self._listed: set[int] = set()
        """With `delete`, the hashes of the objects' keys here. Two that are equal can only spare a blob."""
        self._unchecked: set[str] = set()
        super().__init__(api, type, options, progress)

    def run(self) -> PushReport:
        with (
            closing(self._bucket),
            ThreadPoolExecutor(CONNECTIONS) as self._readers,
            ThreadPoolExecutor(CONNECTIONS // 4) as self._askers,
        ):
            self._transfer.run(self._jobs(), _THREADS)
        return self.finish(self._gone() if self.options.delete else ())

    def _jobs(self) -> Iterator[Callable[[], None]]:
        for group in grouped(self._wanted(), lambda each: each.object.size, _GROUP, _GROUP_BYTES):
            yield partial(self._copy, group)

    def _wanted(self) -> Iterator[_Wanted]:
        """The objects to copy or compare. Each page is looked up by its keys, so their order does not matter."""
        for page in self._pages():
            blobs = {blob[0]: blob for blob in self._blobs_at([each.key for each in page])}
            for each in page:
                if not ((blob := blobs.get(each.key)) and _is_copy(blob, each.object)):
                    yield each
                elif self.options.checksum:
                    yield each._replace(unless_sha256=blob[3])
                else:
                    self._is_there(each.key)

    def _blobs_at(self, keys: list[str]) -> list[FileEntry]:
        try:
            return list(self.api._files_at(self.type, keys))
        except GeoblobError as error:
            raise too_old(self.api, "a bucket") if is_unknown_route(error) else error from None

    def _pages(self) -> Iterator[list[_Wanted]]:
        start, found_any, found_a_file = self._place.folder, False, False
        for page in pages_of(self._bucket, start, self._transfer.retry):
            found_any |= any(each.key != start for each in page)
            found_a_file |= any(each.size or not each.key.endswith("/") for each in page)
            yield self._admitted([_Wanted(each, self._key_for(each.key[len(start) :])) for each in page])
        if not found_any:
            yield self._admitted([self._single_object()])
        elif self.options.delete and not found_a_file:
            self._report.delete_refused = f"There are only folders under {self._place.url_of(start)}."

    def _single_object(self) -> _Wanted:
        """The object that the place names, as there is nothing under it. It is named as a single file would be."""
        path, url = self._place.path, self._place.url_of(self._place.path)
        first = next(pages_of(self._bucket, path, self._transfer.retry), []) if path != self._place.folder else []
        if not (object := next((each for each in first if each.key == path), None)):
            raise GeoblobError("empty_source", f"There is no object under {url}.")
        if self.options.delete:
            raise GeoblobError("invalid_setting", f"--delete needs a folder, and {url} is an object.")
        name = path.rpartition("/")[2]
        return _Wanted(object, self._prefix if self._prefix.rpartition("/")[2] == name else self._key_for(name))

    def _key_for(self, name: str) -> str:
        return f"{self._prefix}/{name}" if self._prefix else name or TOP_OF_TYPE

    def _admitted(self, page: list[_Wanted]) -> list[_Wanted]:
        admitted = []
        for each in page:
            if self._excluded and self._excluded(each.key):
                continue
            try:
                check_any_key(each.key)
            except GeoblobError as error:
                self._transfer.failed(self._place.url_of(each.object.key), error.detail)
                continue
            admitted.append(each)
        if self.options.delete:
            self._listed.update(hash(each.key) for each in admitted)
        return admitted

    def _copy(self, group: list[_Wanted]) -> None:
        if self.options.checksum:
            group = [
                each for each, differs in zip(group, self._readers.map(self._differs, group), strict=True) if differs
            ]
        for each in group:
            self._transfer.found(each.object.size)
            if self.options.dry_run:
                self._would_upload(each.key, each.object.size)
        if not group or self.options.dry_run:
            return
        if group[0].object.size > SMALL_BLOB:
            opens: list[Callable[[], Opened]] = [partial(self._open, group[0])]
        else:
            reads = [self._readers.submit(self._read_small, each) for each in group]
            for read in reads:  # all are read first, so that the primary never waits for the bucket
                if (error := read.exception()) and not isinstance(error, FileTrouble):
                    raise error
            opens = [read.result for read in reads]
        named = zip(group, opens, strict=True)
        self._sender.send(
            [Outgoing(self._place.url_of(object.key), key, object.size, open) for (object, key, _), open in named]
        )

    def _open(self, wanted: _Wanted) -> Opened:
        reading = Reading(self._bucket, self._transfer.retry, self._askers, wanted.object)
        if not reading.check and wanted.object.size:
            self._unchecked.add(wanted.key)
        return reading.head, reading.chunks()

    def _read_small(self, wanted: _Wanted) -> Opened:
        def read() -> Opened:
            self._transfer.raise_if_abandoned()
            head, chunks = self._open(wanted)
            return head, list(chunks)

        with suppress(WrongBytes):  # they may have been garbled on the way
            return read()
        return read()

    def _differs(self, wanted: _Wanted) -> bool:
        if wanted.unless_sha256:
            with suppress(FileTrouble):  # the copy reports it
                chunks = Reading(self._bucket, self._transfer.retry, self._askers, wanted.object).chunks()
                if digest_of("sha256", self._transfer.watched(chunks)) == wanted.unless_sha256:
                    self._is_there(wanted.key)
                    return False
        return True

    def _is_there(self, key: str) -> None:
        self._transfer.unchanged(1)
        self._stored([key])

    def _stored(self, keys: Iterable[str]) -> None:
        unchecked = self._unchecked.intersection(keys := list(keys))
        self._unchecked -= unchecked
        self._transfer.unchecked(len(unchecked))
        super()._stored(keys)

    def _gone(self) -> list[str]:
        unmatched = (key for key, *_ in self.api.inventory(self.type, self._prefix) if hash(key) not in self._listed)
        return [key for key in unmatched if key != self._prefix and not (self._excluded and self._excluded(key))]


def _is_copy(blob: FileEntry, object: Object) -> bool:
    """Whether size, ETag and time match. A blob that came through the S3 door has no time to compare."""
    _, size, microseconds, _, sound, _, etag = blob
    return sound and (size, etag or "") == (object.size, object.etag) and microseconds in (object.microseconds, None)
