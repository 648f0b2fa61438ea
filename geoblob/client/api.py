"""One method for each route of the REST API."""

import hashlib
import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypedDict, Unpack
from urllib.parse import quote
from uuid import UUID

from pydantic_core import to_jsonable_python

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
from geoblob.client.session import Session
from shared.wire.access import DEFAULT_OVERLAP, NewToken, S3Keys, Scope, Token
from shared.wire.admin import BlobType, NewSite, RegisteredSite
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
from shared.wire.digests import HEAD_DIGEST_HEADER, format_digest, head_digest
from shared.wire.errors import GeoblobError
from shared.wire.failover import PROMOTION_TIMEOUT, Following, Promotion
from shared.wire.failures import Failures
from shared.wire.keys import CONTROL_CHARACTER, check_any_key, check_key, check_prefix, check_site_name, check_type_name
from shared.wire.links import DEFAULT_LIFETIME, Link
from shared.wire.locks import Locked, LockMode, Retention
from shared.wire.recovery import Discarded, Queued, Restored, Returned, Rewound, StrandedBlob, TrashedBlob
from shared.wire.status import AnyStatus, Status
from shared.wire.touch import Touched
from shared.wire.versions import PastBlob, Version

_KEYS_PER_REQUEST = 400  # of the longest keys, these fit the default limit of a JSON body


class TypeChanges(TypedDict, total=False):
    replication_enabled: bool
    expire_after: int | None
    wait_for_copies: int
    versioning: bool
    keep_versions: int | None
    retention: Retention | Mapping[str, Any] | None
    public: bool


class LockChanges(TypedDict, total=False):
    mode: LockMode | str | None
    until: datetime | None
    legal_hold: bool
    bypass_governance: bool


class ControlChanges(TypedDict, total=False):
    paused: bool
    include: Sequence[str]
    exclude: Sequence[str]
    bandwidth_limit: int | None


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
        path, stream_path = (_blob_path(route, type, key) for route in ("blobs", "streams"))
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
        """Asks with an empty body, since a stream cannot be sent twice. geoblob 0.1.0 has no such route."""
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

        if isinstance(archive, Repeatable):
            return send(content=Repeatable(lambda: with_checksum(archive)), headers=headers)
        if read := rereader(archive):
            return send_measured(read)
        if not self._sites.are_several:
            return send(content=with_checksum(chunks_of(archive)), headers=headers)
        with spooled(chunks_of(archive)) as read:  # another site may need it again
            return send_measured(read)

    def touch(self, type: str, times: Iterable[tuple[str, str, datetime]]) -> list[str]:
        """Set the modification time of blobs, each given as its key, its SHA-256 and the time. No bytes are sent.

        Returns the keys that were missed, because they have no blob, other bytes or a bad copy.
        """
        blobs = [{"key": check_key(key), "sha256": sha256, "modified_at": _timestamp(at)} for key, sha256, at in times]
        parts = (blobs[start : start + _KEYS_PER_REQUEST] for start in range(0, len(blobs), _KEYS_PER_REQUEST))
        answers = (self._call(Touched, "POST", "touch", json={"type": type, "blobs": part}) for part in parts)
        return [key for answer in answers for key in answer.missed]

    def wait_for_copies(
        self, type: str, keys: Sequence[str], secondaries: int = 1, timeout: float | None = None
    ) -> None:
        """Return once this many secondaries have verified the blobs that these keys have."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        for start in range(0, len(keys), _KEYS_PER_REQUEST):
            body = {"type": type, "keys": keys[start : start + _KEYS_PER_REQUEST], "secondaries": secondaries}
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
        return self._download(_blob_path("blobs", type, key), local=local, **past)

    def _past(
        self, type: str, name: str, *, version: UUID | None = None, as_of: datetime | None = None
    ) -> dict[str, str]:
        """The parameters that name a past blob. 0.1.0 would ignore them and take the live one, so it is refused."""
        given = {"version": version and str(version), "as_of": _timestamp(as_of)}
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
        path = _blob_path("blobs", blob.type, blob.key)
        query = {"local": local, **self._past(blob.type, blob.key, as_of=as_of)}
        with self._request("GET", path, params=query, headers=headers) as response:
            unwanted = 0 if response.status_code == 206 else start  # a proxy may ignore Range
            for chunk in response.iter_bytes():
                yield chunk[unwanted:]
                unwanted = max(unwanted - len(chunk), 0)

    def link(self, type: str, key: str, *, method: str = "GET", expires_in: int = DEFAULT_LIFETIME) -> Link:
        """A link that lets anyone download the key's blob or, with the method PUT, upload one."""
        body = {"type": check_type_name(type), "key": check_key(key), "method": method, "expires_in": expires_in}
        return self._call(Link, "POST", "links", json=body)

    def stream_from_trash(self, type: str, id: UUID) -> Iterator[bytes]:
        return self._download(f"trash/{check_type_name(type)}/{id}")

    def delete(self, type: str, key: str, *, version: UUID | None = None, bypass_governance: bool = False) -> None:
        """Delete the key's blob or, even with versioning, move one version to the trash."""
        query = self._past(type, key, version=version) | ({"bypass_governance": "true"} if bypass_governance else {})
        self._send("DELETE", _blob_path("blobs", type, key), params=query)

    def delete_keys(self, type: str, keys: Sequence[str]) -> int:
        """Move these keys' blobs to the trash, and return how many of the keys had one."""
        keys = [check_any_key(key) for key in keys]
        parts = (keys[start : start + _KEYS_PER_REQUEST] for start in range(0, len(keys), _KEYS_PER_REQUEST))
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
        body = which | changes | ({"until": _timestamp(changes["until"])} if "until" in changes else {})
        return self._call(Locked, "POST", "locks", json=to_jsonable_python(body), timeout=None)

    def inventory(self, type: str, prefix: str = "") -> Iterator[InventoryEntry]:
        """Like `blobs`, but brief and many times faster."""
        return self._listing(Page[InventoryEntry], f"inventory/{check_type_name(type)}", prefix, limit=MAX_PAGE)

    def checksum(self, type: str, key: str) -> Checksum:
        return self._call(Checksum, "GET", _blob_path("checksums", type, key))

    def checksums(
        self,
        type: str,
        prefix: str = "",
        *,
        verification_state: VerificationState | None = None,
        verified_before: datetime | None = None,
    ) -> Iterator[Checksum]:
        filters = {"verification_state": verification_state, "verified_before": _timestamp(verified_before)}
        return self._listing(Page[Checksum], f"checksums/{check_type_name(type)}", prefix, **filters)

    def registry_entry(self, type: str, key: str) -> RegistryEntry:
        return self._call(RegistryEntry, "GET", _blob_path("registry", type, key))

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

    def types(self) -> list[BlobType]:
        return list(self._listing(Page[BlobType], "types"))

    def put_type(
        self,
        name: str,
        *,
        replication_enabled: bool = True,
        expire_after: int | None = None,
        wait_for_copies: int | None = None,
    ) -> BlobType:
        """Add a type, or replace its switch and `expire_after`, in seconds. Other settings stay unless given."""
        body = {"replication_enabled": replication_enabled, "expire_after": expire_after}
        body |= {} if wait_for_copies is None else {"wait_for_copies": wait_for_copies}
        return self._call(BlobType, "PUT", f"types/{check_type_name(name)}", json=body)

    def change_type(self, name: str, **changes: Unpack[TypeChanges]) -> BlobType:
        """What is not given stays as it is."""
        return self._call(BlobType, "PATCH", f"types/{check_type_name(name)}", json=to_jsonable_python(changes))

    def sites(self) -> list[RegisteredSite]:
        return list(self._listing(Page[RegisteredSite], "sites"))

    def add_site(self, name: str, *, paused: bool = False) -> NewSite:
        return self._call(NewSite, "POST", "sites", json={"name": check_site_name(name), "paused": paused})

    def control_site(self, name: str, **changes: Unpack[ControlChanges]) -> RegisteredSite:
        """What is not given stays as it is."""
        return self._call(RegisteredSite, "PATCH", f"sites/{check_site_name(name)}", json=changes)

    def prune_site(self, name: str) -> None:
        """Have a secondary move its excluded copies to its trash."""
        self._send("POST", f"sites/{check_site_name(name)}/prune")

    def rotate_site_token(self, name: str, overlap: float = DEFAULT_OVERLAP) -> NewSite:
        return self._call(NewSite, "POST", f"sites/{check_site_name(name)}/rotate", json={"overlap": overlap})

    def remove_site(self, name: str) -> None:
        self._send("DELETE", f"sites/{check_site_name(name)}")

    def tokens(self) -> list[Token]:
        return list(self._listing(Page[Token], "tokens"))

    def add_token(
        self,
        name: str,
        scope: Scope | str,
        *,
        types: Sequence[str] | None = None,
        prefix: str = "",
        expires_at: datetime | None = None,
        s3: bool = False,
    ) -> NewToken:
        """With `s3`, the token also has S3 keys."""
        body = {"name": name, "scope": scope, "types": types, "prefix": prefix, "expires_at": _timestamp(expires_at)}
        return self._call(NewToken, "POST", "tokens", json=body | ({"s3": True} if s3 else {}))

    def s3_keys(self, name: str) -> S3Keys:
        return self._call(S3Keys, "GET", f"{_token_path(name)}/s3")

    def rotate_token(self, name: str, overlap: float = DEFAULT_OVERLAP) -> NewToken:
        """The old token works for `overlap` more seconds."""
        return self._call(NewToken, "POST", f"{_token_path(name)}/rotate", json={"overlap": overlap})

    def revoke_token(self, name: str) -> None:
        self._send("DELETE", _token_path(name))

    def trash(self, type: str, prefix: str = "", *, deleted_since: datetime | None = None) -> Iterator[TrashedBlob]:
        """Deleted and replaced blobs whose bytes this site still has."""
        route = f"trash/{check_type_name(type)}"
        return self._listing(Page[TrashedBlob], route, prefix, deleted_since=_timestamp(deleted_since))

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
        body = _selection(type, key, prefix)
        body |= {"id": id and str(id), "deleted_since": _timestamp(deleted_since), "replace": replace}
        if as_of or dry_run:
            body |= {"as_of": _timestamp(as_of), "dry_run": dry_run}
        return self._call(Rewound if as_of else Restored, "POST", "trash/restore", json=body, timeout=None)

    def failures(self, limit: int = 10) -> Failures:
        """This site's failing blobs by cause, naming up to `limit` for each."""
        return self._call(Failures, "GET", "failures", params={"limit": limit})

    def reverify(
        self, type: str | None = None, *, key: str | None = None, prefix: str | None = None, only_failed: bool = False
    ) -> Queued:
        body = _selection(type, key, prefix) | {"only_failed": only_failed}
        return self._call(Queued, "POST", "reverify", json=body)

    def resync(
        self, type: str | None = None, *, key: str | None = None, prefix: str | None = None, only_failed: bool = False
    ) -> Queued:
        body = _selection(type, key, prefix) | {"only_failed": only_failed}
        return self._call(Queued, "POST", "resync", json=body)

    def stranded(self, type: str | None = None, prefix: str = "") -> Iterator[StrandedBlob]:
        return self._listing(Page[StrandedBlob], "stranded", prefix, type=type)

    def return_stranded(
        self, type: str | None = None, *, key: str | None = None, prefix: str | None = None
    ) -> Returned:
        return self._call(Returned, "POST", "stranded/return", json=_selection(type, key, prefix), timeout=None)

    def discard_stranded(self, type: str | None = None, *, key: str | None = None, prefix: str | None = None) -> int:
        """Move them to the site's trash, and return how many. If some are locked, it then raises `locked`."""
        result = self._call(Discarded, "POST", "stranded/discard", json=_selection(type, key, prefix), timeout=None)
        if result.locked_count:
            detail = f"Discarded {result.count:,}, but {result.locked_count:,} are locked. Return those, or wait."
            raise GeoblobError("locked", detail, **result.model_dump())
        return result.count

    def promote(self, *, force: bool = False, dry_run: bool = False, timeout: float = PROMOTION_TIMEOUT) -> Promotion:
        """Make this site the primary. It raises `not_ready` for the obstacles that a dry run lists."""
        body = {"force": force, "dry_run": dry_run, "timeout": timeout}
        return self._call(Promotion, "POST", "promote", json=body, timeout=None)

    def follow(self, primary_url: str, site_token: str | None = None) -> Following:
        """Make this site, a secondary or a former primary, follow that primary."""
        body = {"primary_url": primary_url, "site_token": site_token}
        return self._call(Following, "POST", "follow", json=body, timeout=None)

    def accept_store(self) -> None:
        """Take a folder without a marker as the site's new store, and have it refilled."""
        self._send("POST", "store/accept")


def _blob_path(route: str, type: str, key: str) -> str:
    return f"{route}/{check_type_name(type)}/{quote(check_key(key))}"


def _token_path(name: str) -> str:
    """The route of a token by its name, which may also be a former primary's `admin@SITE`."""
    return "tokens/" + "@".join(map(check_site_name, name.split("@")))


def _selection(type: str | None, key: str | None, prefix: str | None) -> dict[str, Any]:
    return {
        "type": type and check_type_name(type),
        "key": key and check_any_key(key),
        "prefix": check_prefix(prefix or "") or None,
    }


def _timestamp(moment: datetime | None) -> str | None:
    return moment.astimezone(UTC).isoformat() if moment else None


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
