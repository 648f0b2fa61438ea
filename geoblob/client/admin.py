"""One method for each route that manages types, sites and tokens, heals, or fails over."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, TypedDict, Unpack

from pydantic_core import to_jsonable_python

from geoblob.client.arguments import selection_of, timestamp
from geoblob.client.session import Session
from shared.wire.access import DEFAULT_OVERLAP, NewToken, S3Keys, Scope, Token
from shared.wire.admin import BlobType, NewSite, RegisteredSite
from shared.wire.blobs import Page
from shared.wire.errors import GeoblobError
from shared.wire.failover import PROMOTION_TIMEOUT, Following, Promotion
from shared.wire.failures import Failures
from shared.wire.keys import check_site_name, check_type_name
from shared.wire.locks import Retention
from shared.wire.recovery import Discarded, Queued, Returned, StrandedBlob


class TypeChanges(TypedDict, total=False):
    replication_enabled: bool
    expire_after: int | None
    wait_for_copies: int
    versioning: bool
    keep_versions: int | None
    retention: Retention | Mapping[str, Any] | None
    public: bool


class ControlChanges(TypedDict, total=False):
    paused: bool
    include: Sequence[str]
    exclude: Sequence[str]
    bandwidth_limit: int | None


class Admin(Session):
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
        """Change a type's settings. What is not given stays as it is."""
        return self._call(BlobType, "PATCH", f"types/{check_type_name(name)}", json=to_jsonable_python(changes))

    def sites(self) -> list[RegisteredSite]:
        return list(self._listing(Page[RegisteredSite], "sites"))

    def add_site(self, name: str, *, paused: bool = False) -> NewSite:
        return self._call(NewSite, "POST", "sites", json={"name": check_site_name(name), "paused": paused})

    def control_site(self, name: str, **changes: Unpack[ControlChanges]) -> RegisteredSite:
        """Pause, filter or limit a secondary. What is not given stays as it is."""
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
        """Make a token. With `s3`, it also has S3 keys."""
        body = {"name": name, "scope": scope, "types": types, "prefix": prefix, "expires_at": timestamp(expires_at)}
        return self._call(NewToken, "POST", "tokens", json=body | ({"s3": True} if s3 else {}))

    def s3_keys(self, name: str) -> S3Keys:
        return self._call(S3Keys, "GET", f"{_token_path(name)}/s3")

    def rotate_token(self, name: str, overlap: float = DEFAULT_OVERLAP) -> NewToken:
        """Replace a token. The old one works for `overlap` more seconds."""
        return self._call(NewToken, "POST", f"{_token_path(name)}/rotate", json={"overlap": overlap})

    def revoke_token(self, name: str) -> None:
        self._send("DELETE", _token_path(name))

    def failures(self, limit: int = 10) -> Failures:
        """This site's failing blobs by cause, naming up to `limit` for each."""
        return self._call(Failures, "GET", "failures", params={"limit": limit})

    def reverify(
        self, type: str | None = None, *, key: str | None = None, prefix: str | None = None, only_failed: bool = False
    ) -> Queued:
        body = selection_of(type, key, prefix) | {"only_failed": only_failed}
        return self._call(Queued, "POST", "reverify", json=body)

    def resync(
        self, type: str | None = None, *, key: str | None = None, prefix: str | None = None, only_failed: bool = False
    ) -> Queued:
        body = selection_of(type, key, prefix) | {"only_failed": only_failed}
        return self._call(Queued, "POST", "resync", json=body)

    def stranded(self, type: str | None = None, prefix: str = "") -> Iterator[StrandedBlob]:
        return self._listing(Page[StrandedBlob], "stranded", prefix, type=type)

    def return_stranded(
        self, type: str | None = None, *, key: str | None = None, prefix: str | None = None
    ) -> Returned:
        return self._call(Returned, "POST", "stranded/return", json=selection_of(type, key, prefix), timeout=None)

    def discard_stranded(self, type: str | None = None, *, key: str | None = None, prefix: str | None = None) -> int:
        """Move them to the site's trash, and return how many. If some are locked, it then raises `locked`."""
        result = self._call(Discarded, "POST", "stranded/discard", json=selection_of(type, key, prefix), timeout=None)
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


def _token_path(name: str) -> str:
    """The route of a token by its name, which may also be a former primary's `admin@SITE`."""
    return "tokens/" + "@".join(map(check_site_name, name.split("@")))
