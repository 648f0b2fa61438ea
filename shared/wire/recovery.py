"""The trash, stranded blobs and requests to redo work, as the API shows them."""

from datetime import datetime
from operator import not_
from typing import Self
from uuid import UUID

from pydantic import AwareDatetime, ConfigDict, Field, model_validator

from shared.wire.blobs import Affected, Blob, RequestBody, SiteTime
from shared.wire.keys import TypeRef
from shared.wire.model import Model


class TrashedBlob(Blob):
    deleted_at: AwareDatetime | None = Field(description="Null for a live blob whose copy here was pruned.")
    deleted_by: str | None
    replaced: bool = Field(description="Whether it was deleted by a write to its key.")
    trashed_at: AwareDatetime = Field(description="When this site learned of it. Its retention counts from here.")
    is_version: bool = Field(default=False, exclude_if=not_, description="Of a version whose copy here was pruned.")

    @property
    def fate(self) -> str:
        if self.is_version or not self.deleted_at:
            return "pruned"
        return "replaced" if self.replaced else "deleted"

    @property
    def fate_at(self) -> datetime:
        """When it was deleted, replaced or pruned."""
        return self.deleted_at if self.deleted_at and not self.is_version else self.trashed_at


class StrandedBlob(Blob):
    """A copy that the primary has forgotten."""

    stranded_at: AwareDatetime


class Selection(RequestBody):
    """With no field, every blob."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"type": "job_artifact", "prefix": "build-17"}]})

    type: TypeRef | None = None
    key: str | None = None
    prefix: str | None = None

    @model_validator(mode="after")
    def _one_name(self) -> Self:
        if self.key is not None and self.prefix is not None:
            raise ValueError("give `key` or `prefix`, not both")
        return self


class RedoRequest(Selection):
    only_failed: bool = False


class Queued(Affected):
    done: bool = Field(description="False if the site is still going through the selection; `count` is so far.")
    id: int | None = Field(default=None, description="For `GET /requests/{id}`.")


class RestoreRequest(Selection):
    type: TypeRef
    id: UUID | None = None
    deleted_since: SiteTime | None = None
    replace: bool = Field(default=False, description="Move a key's live blob to the trash to make room.")
    as_of: SiteTime | None = Field(default=None, description="Make the key or prefix what it was at this time.")
    dry_run: bool = Field(default=False, description="With `as_of`: only say what would change.")

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.as_of and (self.id or self.deleted_since):
            raise ValueError("`as_of` chooses the blobs, so leave out `id` and `deleted_since`")
        if self.dry_run and not self.as_of:
            raise ValueError("`dry_run` goes with `as_of`")
        return self


class Restored(Affected):
    conflict_count: int = Field(default=0, description="Keys that were left alone because they have a live blob.")
    conflicts: list[str] = Field(default=[], description="The first 1,000 of them.")


class Rewound(Restored):
    """What a restore with `as_of` has done, or in a dry run would do. `count` is of the blobs that came back."""

    restored: list[str] = Field(default=[], description="The first 1,000 of their keys.")
    deleted_count: int = Field(default=0, description="Keys that had no blob then, and now have none again.")
    deleted: list[str] = Field(default=[], description="The first 1,000 of them.")
    unchanged_count: int = 0
    conflict_count: int = Field(
        default=0, description="Keys that were left alone, because their blob is from the future."
    )
    missing_count: int = Field(default=0, description="Keys that were left alone, because their bytes are purged.")
    missing: list[str] = Field(default=[], description="The first 10,000 of them. A listing with `as_of` has all.")
    began_at: AwareDatetime = Field(description="A restore to this time undoes this one.")


class Returned(Model):
    live_count: int = Field(default=0, description="Blobs that are live on the primary again.")
    trashed_count: int = Field(default=0, description="Blobs that went to its trash, because their key is taken.")
    trashed: list[Blob] = Field(default=[], description="The first 1,000 of them.")
    version_count: int = Field(default=0, exclude_if=not_, description="Blobs that are versions there, if any.")
    displaced: list[Blob] = Field(
        default=[], exclude_if=not_, description="The first 1,000 of those that were live, but whose key is taken."
    )
    same_bytes: list[UUID] = Field(
        default=[], exclude_if=not_, description="Those of `trashed` and `displaced` whose key has the same bytes."
    )
    added_types: list[str] = Field(default=[], exclude_if=not_, description="Types that the primary had to make again.")
    failed_count: int = Field(default=0, description="Blobs that stay stranded, because the copy here is bad.")

    @property
    def taken_count(self) -> int:
        return self.live_count + self.version_count + self.trashed_count


class Discarded(Affected):
    locked_count: int = Field(default=0, exclude_if=not_, description="Blobs that stay, because they are locked.")
