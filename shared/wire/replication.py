"""The messages between a secondary and its primary. Unknown fields are ignored, so adding one needs no new version."""

from typing import Annotated, Any, Self
from uuid import UUID, uuid4

from pydantic import AwareDatetime, Field, model_validator

from shared.wire.access import Token
from shared.wire.admin import BlobType, Controls, Protection, TypeRecord
from shared.wire.blobs import Instant, Sha256
from shared.wire.errors import GeoblobError
from shared.wire.failures import FailureGroup
from shared.wire.keys import CONTROL_CHARACTER, TYPE_NAME, check_any_key
from shared.wire.model import Model
from shared.wire.status import SecondaryStatus, SiteProblem
from shared.wire.urls import SiteUrl
from shared.wire.versions import VersionedBlob
from shared.wire.webhooks import WebhookRecord

PROTOCOL_VERSION = 1
PROTOCOL_HEADER = "geoblob-protocol"
REPLICATION_PATH = "/api/v1/replication"

SMALL_BLOB = 4 * 2**20
"""Up to this size a blob is handled in memory and in batches. Partial indexes in both histories name it too."""
BATCH_COUNT = 2000
BATCH_BYTES = 64 * 2**20
MOST_EXCEPTIONS = 500


class Term(Model):
    """Which primary is speaking: its cluster, how many primaries that has had, and a random id of this one's reign."""

    cluster_id: UUID
    epoch: int = Field(ge=1, lt=2**30)
    term_id: UUID

    def following(self) -> Self:
        return self.model_copy(update={"epoch": self.epoch + 1, "term_id": uuid4()})

    def rivals(self, other: Self) -> bool:
        return self.epoch == other.epoch and self.term_id != other.term_id

    def admit(self, primary: Self) -> None:
        """Raise unless a secondary that has followed this term may take that primary's word."""
        if primary.cluster_id != self.cluster_id:
            raise GeoblobError("foreign_primary", "The primary is not of the cluster whose copies this site holds.")
        if primary.epoch < self.epoch:
            detail = f"The primary is of epoch {primary.epoch}, but this site has followed one of {self.epoch}."
            raise GeoblobError("stale_primary", f"{detail} Run `geoblob follow` with the current one's address.")
        if primary.rivals(self):
            detail = f"The primary is not the one of epoch {self.epoch} that this site has followed."
            raise GeoblobError("rival_primary", f"{detail} Choose one, and have each other site `geoblob follow` it.")


class Change(VersionedBlob):
    """A blob as of its last change. With `deleted_at` it is a version, a delete marker or a tombstone."""

    position: int
    revision: int
    changed_at: AwareDatetime
    deleted_at: AwareDatetime | None
    deleted_by: str | None
    replaced: bool = Field(description="Whether it was deleted by a write to its key.")
    is_version: bool = False
    is_marker: bool = False
    gaps: list[AwareDatetime] | None = Field(default=None, description="Each earlier time that it went and came back.")

    @property
    def is_kept(self) -> bool:
        return self.is_version or not self.deleted_at


class Offer(VersionedBlob):
    """A secondary's copy, on its way to the primary."""

    type: str = Field(pattern=TYPE_NAME)
    metadata: dict[str, str] = Field(fail_fast=True)
    modified_at: Instant | None
    created_at: Instant
    revision: int = Field(ge=1, lt=2**30)
    retain_until: Instant | None = None
    deleted_at: Instant | None = Field(default=None, description="When it lost its key there.")
    is_version: bool = Field(default=False, description="Whether a primary had taken its key from it.")
    gaps: Annotated[list[Instant], Field(fail_fast=True)] | None = None
    protection: Protection | None = Field(default=None, description="Its type's, in case the primary has lost that.")

    @model_validator(mode="after")
    def _as_an_upload_would_have_it(self) -> Self:
        check_any_key(self.key)
        texts = (self.content_type, self.created_by, *self.metadata, *self.metadata.values())
        if any(map(CONTROL_CHARACTER.search, texts)) or not "".join((self.content_type, *self.metadata)).isascii():
            raise ValueError("the description cannot travel in headers")
        return self


class Prune(Model):
    """An order to move excluded copies to the trash. It reaches only what was excluded when it was given."""

    requested_at: AwareDatetime
    controls: Controls
    types: list[BlobType]


class FeedPage(Model):
    term: Term
    items: list[Change]
    types: list[BlobType] = Field(description="Every type, read with the items, so no blob outruns its type's switch.")
    type_attributes: dict[str, dict[str, Any]] = Field(default={}, description="By the name of each type.")
    controls: Controls = Controls()
    prune: Prune | None = None
    awaited: list[UUID] = Field(default=[], description="Blobs for whose verification a writer is waiting.")
    attributes_since: int | None = Field(default=None, description="After this position, blobs may have attributes.")
    is_torn: bool = Field(default=False, description="Whether a key may lack its blob here, though it has one.")
    cursor: str | None = Field(default=None, description="The one that was asked for; empty for the feed's start.")
    next_cursor: str
    position: int = Field(description="The position that `next_cursor` stands for.")
    head: int = Field(description="The end of the feed.")
    now: AwareDatetime = Field(description="The primary's clock, for telling a change's age.")

    @property
    def type_records(self) -> list[TypeRecord]:
        return [TypeRecord(**vars(type), attributes=self.type_attributes.get(type.name, {})) for type in self.types]

    def follows(self, cursor: str | None, position: int) -> bool:
        """Whether this is the answer for that cursor. 0.1.0 does not name it, so the positions must fit too."""
        is_later = self.position >= position and all(change.position > position for change in self.items)
        return is_later and self.cursor in (None, cursor or "")


class BlobIds(Model):
    ids: list[UUID] = Field(max_length=BATCH_COUNT, fail_fast=True)


class TokenHash(Token):
    token_hash: Sha256
    previous_hash: Sha256 | None = Field(description="What it was before its last rotation.")
    previous_until: AwareDatetime | None


class Member(Model):
    """A site of the cluster, with all that the next primary must know of it."""

    name: str
    token_hash: Sha256
    previous_hash: Sha256 | None = None
    previous_until: AwareDatetime | None = None
    paired_hash: Sha256 | None = None
    controls: Controls = Controls()
    created_at: AwareDatetime
    url: str | None = None
    site_id: UUID | None = Field(default=None, description="Only of a site that was listed because it was the primary.")


class Roster(Model):
    """Who may do what. Every secondary keeps it, so that it can take over alone."""

    tokens: list[TokenHash]
    primary: Member
    secondaries: list[Member]
    webhooks: list[WebhookRecord] = Field(default=[])


class Receipt(Model):
    """What a secondary has verified: every blob and version that it wants, up to a position, with exceptions."""

    through: int
    pending: list[UUID] = Field(max_length=MOST_EXCEPTIONS, fail_fast=True)
    failed: list[UUID] = Field(max_length=MOST_EXCEPTIONS, fail_fast=True)
    controls: Controls = Field(description="With `disabled_types`, what it wanted at the time.")
    disabled_types: list[Annotated[str, Field(pattern=TYPE_NAME)]] = Field(fail_fast=True)


class Heartbeat(Model):
    term: Term | None = Field(description="The primary that the secondary follows; null before first contact.")
    cursor: str | None = Field(description="So that a position from another history is never taken for progress.")
    status: SecondaryStatus
    url: SiteUrl | None = Field(default=None, description="Where a newly promoted primary can tell it so.")
    failures: list[FailureGroup] = Field(
        default=[], max_length=100, fail_fast=True, description="Its first failing blobs, by cause."
    )
    receipt: Receipt | None = None


class HeartbeatReply(Model):
    term: Term
    name: str = Field(description="The name under which the secondary is registered.")
    head: int
    roster: Roster
    stepped_down: SiteProblem | None = Field(default=None, description="Set once another primary has taken over.")
    damaged: list[UUID] = Field(description="Blobs of which the primary needs a good copy.")
    last_event: int | None = Field(default=None, description="The position at which the log of events ends.")
    orders: list[UUID] = Field(default=[], description="The audits and reverifies that await this site's part.")
    now: AwareDatetime | None = Field(default=None, description="The primary's clock.")
