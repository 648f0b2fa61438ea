"""Events: who did what, and when."""

import json
from enum import StrEnum
from typing import Annotated, Any
from uuid import UUID

from pydantic import AfterValidator, AwareDatetime, Field

from shared.wire.blobs import Sha256
from shared.wire.model import Model

SITE = "(site)"
"""Stands for who did it, where a site has found or done something by itself."""


class Kind(StrEnum):
    BLOB_CREATED = "blob.created"
    BLOB_REPLACED = "blob.replaced"
    BLOB_CHANGED = "blob.changed"
    BLOB_DELETED = "blob.deleted"
    BLOB_RESTORED = "blob.restored"
    BLOB_LOCKED = "blob.locked"
    BLOB_UNLOCKED = "blob.unlocked"
    BLOB_DAMAGED = "blob.damaged"
    BLOB_HEALED = "blob.healed"
    VERSION_DELETED = "version.deleted"
    PROBLEM_RAISED = "problem.raised"
    PROBLEM_CLEARED = "problem.cleared"
    WARNING_RAISED = "warning.raised"
    WARNING_CLEARED = "warning.cleared"
    SITE_PROMOTED = "site.promoted"
    SITE_FOLLOWED = "site.followed"
    SITE_ADDED = "site.added"
    SITE_CHANGED = "site.changed"
    SITE_PRUNED = "site.pruned"
    SITE_ROTATED = "site.rotated"
    SITE_REMOVED = "site.removed"
    TYPE_ADDED = "type.added"
    TYPE_CHANGED = "type.changed"
    TYPE_REMOVED = "type.removed"
    TOKEN_ADDED = "token.added"
    TOKEN_ROTATED = "token.rotated"
    TOKEN_REVOKED = "token.revoked"
    WEBHOOK_ADDED = "webhook.added"
    WEBHOOK_REMOVED = "webhook.removed"
    AUDIT_STARTED = "audit.started"
    AUDIT_FINISHED = "audit.finished"
    REVERIFY_REQUESTED = "reverify.requested"
    RESYNC_REQUESTED = "resync.requested"
    STRANDED_RETURNED = "stranded.returned"
    STRANDED_DISCARDED = "stranded.discarded"
    STORE_ACCEPTED = "store.accepted"


_OF_THE_SITE_ITSELF = {
    Kind.SITE_PROMOTED,
    Kind.SITE_FOLLOWED,
    Kind.STORE_ACCEPTED,
    Kind.RESYNC_REQUESTED,
    Kind.REVERIFY_REQUESTED,
    Kind.STRANDED_RETURNED,
    Kind.STRANDED_DISCARDED,
}


def _in_words(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def kinds_named(pattern: str) -> set[Kind]:
    """One kind by its name, a family such as `blob.*` or `blob`, or with `*` all."""
    return {kind for kind in Kind if pattern in (kind, "*") or pattern.removesuffix(".*") == kind.partition(".")[0]}


def _check_pattern(given: str) -> str:
    if not kinds_named(pattern := given.strip().lower()):
        families = ", ".join(dict.fromkeys(f"{kind.partition('.')[0]}.*" for kind in Kind))
        raise ValueError(f"{given[:80]!r} names no event; give one such as blob.deleted, or one of {families}")
    return pattern


KindPattern = Annotated[str, AfterValidator(_check_pattern), Field(examples=["blob.deleted"])]


class EventItem(Model):
    """What sets an event apart from the others of its change."""

    key: str | None = None
    blob_id: UUID | None = None
    size: int | None = None
    sha256: Sha256 | None = None
    created_at: AwareDatetime | None = Field(default=None, description="When the blob was uploaded.")
    live_since: AwareDatetime | None = Field(default=None, description="Of one that was restored: when it last was.")
    deleted_at: AwareDatetime | None = Field(default=None, description="Of one that was restored: when it had gone.")
    details: dict[str, Any] | None = Field(default=None, description="Of an event that is not about a blob.")


class _Change(Model):
    event: str = Field(examples=["blob.deleted"])
    at: AwareDatetime
    by: str = Field(description="A token's name, `(expiry)` or `(site)`.")
    site: str = Field(description="Where it happened.")
    type: str | None = None


class Event(EventItem, _Change):
    id: str = Field(description="The same at every site, and in every delivery.")

    @property
    def is_bad_news(self) -> bool:
        has_failed = self.event == Kind.AUDIT_FINISHED and not (self.details or {}).get("agree")
        return has_failed or self.event in (Kind.BLOB_DAMAGED, Kind.PROBLEM_RAISED, Kind.WARNING_RAISED)

    @property
    def subject(self) -> str:
        """What it is about, in a line."""
        name, given = f"{self.type}/{self.key}" if self.key else self.type, self.details or {}
        if "code" in given:
            return f"{given['code']} at {given.get('site')}: {given.get('message') or given.get('about', '')}".strip(
                ": "
            )
        details = [f"{field}={_in_words(value)}" for field, value in given.items() if value not in ("", [])]
        is_of_a_site = (self.by == SITE and self.key) or (
            self.event in _OF_THE_SITE_ITSELF and "all_sites" not in given
        )
        return " ".join(filter(None, [name, *details, f"at {self.site}" if is_of_a_site else None]))


class EventPage(Model):
    items: list[Event]
    next_cursor: str = Field(description="Pass it as `cursor` for what follows, now or later.")
    has_more: bool = Field(description="False once the page has reached the last event so far.")


class EventRow(_Change):
    """The events of one change, as sites store and exchange them."""

    id: UUID
    position: int | None = None
    epoch: int | None = None
    items: str = Field(description="A JSON array of each event's other fields.")


class EventExchange(Model):
    last_id: UUID | None = Field(description="With `last_position`, the end of the secondary's copy of the log.")
    last_position: int = Field(ge=0, lt=2**62)
    offered: list[EventRow] = Field(max_length=1000, fail_fast=True, description="What no primary has numbered yet.")


class EventRows(Model):
    has_parted: bool = Field(description="The secondary's copy ends in another history, so nothing was exchanged.")
    rows: list[EventRow] = Field(default=[])
