"""Making a place in a bucket mirror a prefix. Nothing is written to this machine's disk."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from typing import Any

from geoblob.client.buckets.checks import md5_in
from geoblob.client.buckets.connection import CONNECTIONS, Connection, Refused
from geoblob.client.buckets.place import Description, Place, pages_of
from geoblob.client.buckets.writing import Writing, description_of, sha256_in
from geoblob.client.chunks import digest_of
from geoblob.client.pull import Pull, PullReport
from geoblob.client.target.places import segments_of, stands_for_folder
from geoblob.client.transfer import grouped
from shared.files import FileTrouble
from shared.wire.blobs import Blob

_THREADS = 6
_GROUP, _GROUP_BYTES = 500, 4 * 2**20

Keyed = tuple[Blob, str]
"""A blob, with its object's key."""


class BucketPull(Pull):
    def run(self, prefix: str, url: str) -> PullReport:
        self._place = Place.parse(url)
        with closing(Connection(self._place.bucket)) as self._bucket, ThreadPoolExecutor(CONNECTIONS) as self._writers:
            start, keyed = self._keyed(prefix)
            # Hashes, so that a million objects take little memory. Two equal ones can only spare an object.
            self._unmatched = {hash(key) for key in self._keys_at(start)}
            self._transfer.run(self._jobs(keyed), _THREADS)
            if self._options.delete and self._unmatched:
                self._delete([key for key in self._keys_at(start) if hash(key) in self._unmatched])
        self._report.would_download.sort()
        self._transfer.finish()
        return self._report

    def _keyed(self, prefix: str) -> tuple[str, Iterable[Keyed]]:
        """What the objects' keys start with, and what to write."""
        folder = self._place.folder
        if not isinstance(listed := self._listed(prefix), Blob):
            return folder, ((blob, folder + name) for blob, name in listed if self._is_plain(blob, name))
        key = folder + listed.key.rpartition("/")[2] if self._place.path == folder else self._place.path
        return key, [(listed, key)]

    def _is_plain(self, blob: Blob, name: str) -> bool:
        """Whether the name can be an object's. The top folder's cannot, and some servers would resolve `../x`."""
        with self._failing_alone(blob):
            return bool(name and segments_of(name.removesuffix("/")))
        return False

    def _keys_at(self, start: str) -> Iterator[str]:
        keys = (each.key for page in pages_of(self._bucket, start, self._transfer.retry) for each in page)
        return (key for key in keys if not (self._excluded and key != start and self._excluded(key[len(start) :])))

    def _jobs(self, keyed: Iterable[Keyed]) -> Iterator[Callable[[], None]]:
        for group in grouped(keyed, lambda each: each[0].size, _GROUP, _GROUP_BYTES):
            existing = {key for _, key in group if hash(key) in self._unmatched}
            self._unmatched.difference_update(map(hash, existing))
            yield partial(self._copy, group, existing)

    def _copy(self, group: list[Keyed], existing: set[str]) -> None:
        there = self._each(self._is_there, [each for each in group if each[1] in existing])
        lacking = [(blob, key) for blob, key in group if key not in existing or there.get(key) is False]
        self._transfer.unchanged(sum(there.values()))
        for blob, _ in lacking:
            self._transfer.found(blob.size)
            if self._options.dry_run:
                self._report.would_download.append(blob.key)
                self._transfer.copied(1, blob.size)
        if not self._options.dry_run:
            contents = self._small_contents([blob for blob, _ in lacking])
            self._each(lambda blob, key: self._put(blob, key, contents.get(blob.id)), lacking)

    def _each(self, action: Callable[[Blob, str], Any], keyed: list[Keyed]) -> dict[str, Any]:
        """Do it for many at once, and return the results by key. One that fails is reported, and left out."""
        results = {}

        def do(each: Keyed) -> None:
            self._transfer.raise_if_abandoned()
            with self._failing_alone(each[0]):
                results[each[1]] = action(*each)

        list(self._writers.map(do, keyed))
        return results

    def _put(self, blob: Blob, key: str, content: bytes | None) -> None:
        read = partial(self._read, blob)
        Writing(self._bucket, self._transfer.retry, blob, key, lambda start: self._transfer.watched(read(start))).put(
            content
        )
        self._transfer.moved(len(content or b""))
        self._transfer.copied(1, blob.size)

    def _is_there(self, blob: Blob, key: str) -> bool:
        """Whether the object has the blob's description and bytes. The first sign that its server gives decides."""
        request = partial(self._bucket.request, key=key, headers={"x-amz-checksum-mode": "ENABLED"})
        with suppress(Refused):  # the upload then tells what is wrong
            (answer := self._transfer.retry(partial(request, "HEAD"))).body.drain_conn()
            if answer.headers.get("content-length", "0") != str(blob.size):
                return False
            if not stands_for_folder(blob) and Description.of(answer.headers) != description_of(blob):
                return False
            if not blob.size:
                return True
            if not self._options.checksum:
                if sha256 := sha256_in(answer.headers):
                    return sha256 == blob.sha256
                if answer.headers.get("etag", "").strip('"') in map(blob.attributes.get, ("etag", "source_etag")):
                    return True
                if (md5 := md5_in(answer.headers)) and md5.parts is None:
                    return self._digest("md5", self._read(blob, 0)) == md5.digest
            return self._transfer.retry(lambda: self._digest("sha256", request("GET").chunks())) == blob.sha256
        return False

    def _digest(self, algorithm: str, chunks: Iterable[bytes]) -> str:
        return digest_of(algorithm, self._transfer.watched(chunks))

    def _delete(self, keys: list[str]) -> None:
        def delete(key: str) -> bool:
            try:
                self._transfer.retry(partial(self._bucket.request, "DELETE", key)).body.drain_conn()
            except FileTrouble as trouble:
                self._transfer.failed(self._place.url_of(key), f"It cannot be deleted. {trouble}")
                return False
            return True

        report, keys = self._report, [key for key in keys if key != self._place.folder]
        if not report.may_delete(len(keys), "object", self._options.max_delete):
            return
        if self._options.dry_run:
            report.deleted, report.would_delete = len(keys), [self._place.url_of(key) for key in keys]
        else:
            for start in range(0, len(keys), _GROUP):
                report.deleted += sum(self._writers.map(delete, keys[start : start + _GROUP]))
