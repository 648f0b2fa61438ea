"""One method for each route that reads or writes blobs."""

import hashlib
import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import TypedDict, TypeVar, Unpack
from uuid import UUID

from pydantic_core import to_jsonable_python

from geoblob.client.arguments import blob_path, selection_of, timestamp
from geoblob.client.bodies import (
    Content,
    Measured,
    Repeatable,
    Reread,
    chunks_of,
    rereader,
    spooled,
    with_checksum,
    with_digest_at_the_end,
)
from geoblob.client.chunks import range_from
from geoblob.client.session import Session
from shared.wire.batches import BatchResult, Checksums
from shared.wire.blobs import (
    DEFAULT_CONTENT_TYPE,
    MAX_PAGE,
    METADATA_HEADER_PREFIX,
    MODIFIED_AT_HEADER,
    Affected,
    ArchiveResult,
    Blob,
    Checksum,
    InventoryEntry,
    Page,
    RegistryEntry,
    SyncState,
    VerificationState,
)
from shared.wire.contents import frames_in
from shared.wire.digests import HEAD_DIGEST_HEADER, format_digest, head_digest
from shared.wire.errors import GeoblobError
from shared.wire.files import FileEntry, FileInfo
from shared.wire.keys import CONTROL_CHARACTER, check_any_key, check_key, check_prefix, check_type_name
from shared.wire.links import DEFAULT_LIFETIME, Link
from shared.wire.locks import Locked, LockMode
from shared.wire.recovery import Restored, Rewound, TrashedBlob
from shared.wire.status import AnyStatus, Status
from shared.wire.touch import Touched
from shared.wire.versions import PastBlob, Version

Item = TypeVar("Item")

_KEYS_PER_REQUEST = 400  # of the longest keys, these fit the default limit of a JSON body


class LockChanges(TypedDict, total=False):
    mode: LockMode | str | None
    until: datetime | None
    legal_hold: bool
    bypass_governance: bool


class Api(Session):
    _knows_versions = False

    def put(
        self,
        type: str,
        key: str,
        content: Content,
        *,
        content_type: str | None = None,
        metadata: Mapping[str, str] | None = None,
        modified_at: datetime | None = None,
        overwrite: bool = True,
    ) -> Blob:
        """Upload one blob. The primary stores it only if it arrives as it was sent, so a real file is read twice."""
        described = {METADATA_HEADER_PREFIX + name: value for name, value in (metadata or {}).items()}
        described["content-type"] = content_type or DEFAULT_CONTENT_TYPE
        if modified_at:
            described[MODIFIED_AT_HEADER] = modified_at.astimezone(UTC).isoformat()
        if not overwrite:
            described["if-none-match"] = "*"
        path, stream_path = (blob_path(route, type, key) for route in ("blobs", "streams"))
        headers = _guarded(type, key, _encoded(described))

        def send(body: Measured) -> Blob:
            measures = _encoded({"content-length": str(body.size), "content-digest": format_digest(body.sha256)})
            return _having(body.sha256, self._call(Blob, "PUT", path, content=body, headers=headers | measures))

        if isinstance(content, Measured):
            return send(content)
        if read := rereader(content):
            return send(Measured.of(read))
        if self._sites.are_several or not self._takes_stream(stream_path, headers):  # another site may need it again
            with spooled(chunks_of(content)) as read:
                return send(Measured.of(read))
        stream = with_digest_at_the_end(chunks_of(content), digest := hashlib.sha256())
        blob = self._call(Blob, "PUT", stream_path, content=stream, headers=headers)
        return _having(digest.hexdigest(), blob)

    def _takes_stream(self, path: str, headers: Mapping[bytes, bytes]) -> bool:
        """Whether the site takes streams, as 0.1.0 does not. It asks with no body, as a stream cannot be resent."""
        try:
            self._send("PUT", path, headers=headers)
        except GeoblobError as error:
            if not is_unknown_route(error):
                raise
            return False
        return True

    def put_archive(self, type: str, archive: Content, prefix: str = "") -> ArchiveResult:
        """Upload a tar archive (plain, gzip, bzip2 or xz) as one blob per file. A damaged one stores nothing."""
        path, prefix = f"blobs/{check_type_name(type)}", check_prefix(prefix)
        headers = _guarded(type, prefix, {b"content-type": DEFAULT_CONTENT_TYPE.encode()})
        send = partial(self._call, ArchiveResult, "POST", path, params={"prefix": prefix})

        def send_measured(read: Reread) -> ArchiveResult:
            body = Measured.of(lambda: with_checksum(read()))
            return send(content=body, headers=headers | {b"content-length": b"%d" % body.size})

        if read := rereader(archive):
            return send_measured(read)
        if not self._sites.are_several:
            return send(content=with_checksum(chunks_of(archive)), headers=headers)
        with spooled(chunks_of(archive)) as read:  # another site may need it again
            return send_measured(read)

    def _held(self, sha256s: Iterable[str]) -> set[str]:
        return set(self._call(Checksums, "POST", "holdings", json={"sha256s": [*sha256s]}).sha256s)

    def _put_batch(self, type: str, body: Reread, **options: float) -> BatchResult:
        headers = _guarded(type, "", {b"content-type": DEFAULT_CONTENT_TYPE.encode()})
        return self._call(
            BatchResult,
            "POST",
            f"batches/{check_type_name(type)}",
            content=Repeatable(body),
            headers=headers,
            **options,
        )

    def touch(
        self, type: str, times: Iterable[tuple[str, str, datetime] | tuple[str, str, datetime, FileInfo]]
    ) -> list[str]:
        """Set the time of blobs, each given as its key, its SHA-256, the time and maybe its mode. No bytes are sent.

        Returns the keys that were missed, because they have no blob, other bytes or a bad copy.
        """
        blobs = [
            {
                "key": check_any_key(key),
                "sha256": sha256,
                "modified_at": timestamp(at),
                "file": info[0].stored if info else None,
            }
            for key, sha256, at, *info in times
        ]
        answers = (
            self._call(Touched, "POST", "touch", json={"type": type, "blobs": part}) for part in _in_parts(blobs)
        )
        return [key for answer in answers for key in answer.missed]

    def wait_for_copies(
        self, type: str, keys: Sequence[str], secondaries: int = 1, timeout: float | None = None
    ) -> None:
        """Return once this many secondaries have verified the blobs that these keys have."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        for part in _in_parts(keys):
            body = {"type": type, "keys": part, "secondaries": secondaries}
            while True:
                left = max(deadline - time.monotonic(), 0)
                try:
                    self._send("POST", "wait", json=body | {"timeout": min(left, self._silence_timeout / 4)})
                    break
                except GeoblobError as error:
                    if error.code != "replication_timeout" or time.monotonic() >= deadline:
                        raise

    def get(
        self, type: str, key: str, *, local: bool = False, version: UUID | None = None, as_of: datetime | None = None
    ) -> bytes:
        return b"".join(self.stream(type, key, local=local, version=version, as_of=as_of))

    def stream(
        self, type: str, key: str, *, local: bool = False, version: UUID | None = None, as_of: datetime | None = None
    ) -> Iterator[bytes]:
        """The blob in chunks. They are right only if the iteration ends without an error."""
        past = self._past(type, key, version=version, as_of=as_of)
        return self._download(blob_path("blobs", type, key), local=local, **past)

    def _past(
        self, type: str, name: str, *, version: UUID | None = None, as_of: datetime | None = None
    ) -> dict[str, str]:
        """The parameters that name a past blob. 0.1.0 would ignore them and take the live one, so it is refused."""
        given = {"version": version and str(version), "as_of": timestamp(as_of)}
        if any(given.values()) and not self._knows_versions:
            try:
                self._send("GET", f"versions/{check_type_name(type)}", params={"prefix": name, "limit": 1})
            except GeoblobError as error:
                if is_unknown_route(error):
                    raise GeoblobError(
                        "unsupported_protocol", f"{self.url} runs 0.1.0, which has no versions."
                    ) from None
                raise
            self._knows_versions = True
        return {name: value for name, value in given.items() if value}

    def stream_rest(
        self, blob: Blob, start: int, *, local: bool = False, as_of: datetime | None = None
    ) -> Iterator[bytes]:
        """The bytes from `start` on, unchecked. It raises `precondition_failed` if the key has other bytes by now."""
        headers = {"If-Match": f'"{blob.sha256}"'} | ({"Range": f"bytes={start}-"} if start else {})
        try:
            path = blob_path("blobs", blob.type, blob.key)
        except GeoblobError:  # a key that only S3 allows
            path, query = f"contents/{check_type_name(blob.type)}/{blob.id}", {}
        else:
            query = self._past(blob.type, blob.key, as_of=as_of)
        with self._request("GET", path, params={"local": local, **query}, headers=headers) as response:
            yield from range_from(start, response.status_code, response.iter_bytes())

    def _contents(self, type: str, blobs: Sequence[Blob]) -> dict[UUID, bytes]:
        """The checked bytes of small blobs, in one request. One that the site has no good copy of is left out."""
        answer = self._send("POST", "contents", json={"type": type, "ids": [str(blob.id) for blob in blobs]})
        sent = {UUID(bytes=id): content for id, _, content in frames_in(answer)}
        found = ((blob, sent[blob.id]) for blob in blobs if blob.id in sent)
        return {blob.id: content for blob, content in found if hashlib.sha256(content).hexdigest() == blob.sha256}

    def link(self, type: str, key: str, *, method: str = "GET", expires_in: int = DEFAULT_LIFETIME) -> Link:
        """A link that lets anyone download the key's blob or, with the method PUT, upload one."""
        body = {"type": check_type_name(type), "key": check_key(key), "method": method, "expires_in": expires_in}
        return self._call(Link, "POST", "links", json=body)

    def stream_from_trash(self, type: str, id: UUID) -> Iterator[bytes]:
        return self._download(f"trash/{check_type_name(type)}/{id}")

    def delete(self, type: str, key: str, *, version: UUID | None = None, bypass_governance: bool = False) -> None:
        """Delete the key's blob or, even with versioning, move one version to the trash."""
        query = self._past(type, key, version=version) | ({"bypass_governance": "true"} if bypass_governance else {})
        self._send("DELETE", blob_path("blobs", type, key), params=query)

    def delete_keys(self, type: str, keys: Sequence[str]) -> int:
        """Move these keys' blobs to the trash, and return how many of the keys had one."""
        parts = _in_parts([check_any_key(key) for key in keys])
        return sum(self._call(Affected, "POST", "trash", json={"type": type, "keys": part}).count for part in parts)

    def delete_prefix(self, type: str, prefix: str) -> int:
        body = {"type": check_type_name(type), "prefix": check_prefix(prefix)}
        return self._call(Affected, "POST", "trash", json=body, timeout=None).count

    def blobs(self, type: str, prefix: str = "", *, as_of: datetime | None = None) -> Iterator[Blob]:
        """Live blobs, in byte order of key. With `as_of`, those that were live then, each as a `PastBlob`."""
        route = f"blobs/{check_type_name(type)}"
        if as_of:
            return self._listing(Page[PastBlob], route, prefix, **self._past(type, prefix, as_of=as_of))
        return self._listing(Page[Blob], route, prefix)

    def versions(self, type: str, prefix: str = "", *, exact: bool = False, trash: bool = False) -> Iterator[Version]:
        """Each key's live blob and versions, newest first. With `exact`, the prefix is one key."""
        name = check_any_key(prefix) if exact else check_prefix(prefix)
        return self._pages(Page[Version], f"versions/{check_type_name(type)}", prefix=name, exact=exact, trash=trash)

    def lock(
        self,
        type: str,
        *,
        key: str | None = None,
        prefix: str | None = None,
        version: UUID | None = None,
        all_versions: bool = False,
        **changes: Unpack[LockChanges],
    ) -> Locked:
        """Change the lock of a key's blob, or of all under a prefix. What is not given stays as it is."""
        which = {"type": type, "key": key, "prefix": prefix, "version": version, "all_versions": all_versions}
        body = which | changes | ({"until": timestamp(changes["until"])} if "until" in changes else {})
        return self._call(Locked, "POST", "locks", json=to_jsonable_python(body), timeout=None)

    def inventory(self, type: str, prefix: str = "") -> Iterator[InventoryEntry]:
        """Like `blobs`, but brief and many times faster."""
        return self._listing(Page[InventoryEntry], f"inventory/{check_type_name(type)}", prefix, limit=MAX_PAGE)

    def _files(self, type: str, prefix: str) -> Iterator[FileEntry]:
        return self._listing(Page[FileEntry], f"files/{check_type_name(type)}", prefix, limit=MAX_PAGE)

    def _files_at(self, type: str, keys: Sequence[str]) -> Iterator[FileEntry]:
        """The entries of those keys that have a blob. They are in order if the keys are."""
        for part in _in_parts(keys):
            yield from self._call(Page[FileEntry], "POST", "files", json={"type": type, "keys": part}).items

    def checksum(self, type: str, key: str) -> Checksum:
        return self._call(Checksum, "GET", blob_path("checksums", type, key))

    def checksums(
        self,
        type: str,
        prefix: str = "",
        *,
        verification_state: VerificationState | None = None,
        verified_before: datetime | None = None,
    ) -> Iterator[Checksum]:
        filters = {"verification_state": verification_state, "verified_before": timestamp(verified_before)}
        return self._listing(Page[Checksum], f"checksums/{check_type_name(type)}", prefix, **filters)

    def registry_entry(self, type: str, key: str) -> RegistryEntry:
        return self._call(RegistryEntry, "GET", blob_path("registry", type, key))

    def registry(
        self,
        type: str,
        prefix: str = "",
        *,
        state: SyncState | None = None,
        verification_state: VerificationState | None = None,
    ) -> Iterator[RegistryEntry]:
        filters = {"state": state, "verification_state": verification_state}
        return self._listing(Page[RegistryEntry], f"registry/{check_type_name(type)}", prefix, **filters)

    def status(self, *, refresh: bool = False) -> AnyStatus:
        """The site's counts and problems. With `refresh`, a secondary first asks its primary where the feed ends."""
        status: AnyStatus = self._call(Status, "GET", "status", params={"refresh": refresh})  # type: ignore[arg-type]
        return status

    def trash(self, type: str, prefix: str = "", *, deleted_since: datetime | None = None) -> Iterator[TrashedBlob]:
        """Deleted and replaced blobs whose bytes this site still has."""
        route = f"trash/{check_type_name(type)}"
        return self._listing(Page[TrashedBlob], route, prefix, deleted_since=timestamp(deleted_since))

    def restore(
        self,
        type: str,
        *,
        key: str | None = None,
        prefix: str | None = None,
        id: UUID | None = None,
        deleted_since: datetime | None = None,
        replace: bool = False,
        as_of: datetime | None = None,
        dry_run: bool = False,
    ) -> Restored:
        """Bring back the blob with this id, or for each key that is named the one that was deleted last.

        With `as_of`, make the key or prefix what it was then. The answer is then a `Rewound`.
        """
        body = selection_of(type, key, prefix)
        body |= {"id": id and str(id), "deleted_since": timestamp(deleted_since), "replace": replace}
        if as_of or dry_run:
            body |= {"as_of": timestamp(as_of), "dry_run": dry_run}
        return self._call(Rewound if as_of else Restored, "POST", "trash/restore", json=body, timeout=None)


def _in_parts(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    return (items[start : start + _KEYS_PER_REQUEST] for start in range(0, len(items), _KEYS_PER_REQUEST))


def is_unknown_route(error: GeoblobError) -> bool:
    return error.status in (404, 405) and error.code != "unknown_type"


def _guarded(type: str, key_or_prefix: str, headers: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """Add the digest by which a primary checks an upload's name and headers."""
    return headers | {HEAD_DIGEST_HEADER.encode(): head_digest(type, key_or_prefix, headers.items()).encode()}


def _having(sha256: str, blob: Blob) -> Blob:
    if blob.sha256 != sha256:
        raise GeoblobError("digest_mismatch", f"{blob.type}/{blob.key} was damaged on its way up. Upload it again.")
    return blob


def _encoded(headers: Mapping[str, str]) -> dict[bytes, bytes]:
    for name, value in headers.items():
        if not re.fullmatch(r"[\w.-]+", name, re.ASCII) or CONTROL_CHARACTER.search(value) or value != value.strip():
            raise GeoblobError("invalid_request", f"{name!r} with the value {value!r} cannot travel as a header.")
    return {name.encode(): value.encode() for name, value in headers.items()}
