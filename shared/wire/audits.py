"""Audits and reverifies of all sites, as the API shows them."""

from datetime import datetime
from enum import StrEnum
from typing import Self
from uuid import UUID

from pydantic import AwareDatetime, ConfigDict, Field, model_validator

from shared.wire.blobs import RequestBody, Sha256
from shared.wire.keys import TypeRef, check_prefix
from shared.wire.model import Model
from shared.wire.status import Role, SiteProblem


class AuditRequest(RequestBody):
    """With no field, every blob."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"type": "upload", "reverify": True}]})

    type: TypeRef | None = None
    prefix: str | None = None
    reverify: bool = Field(default=False, description="Every site reads every byte again.")

    @model_validator(mode="after")
    def _a_place(self) -> Self:
        self.prefix = check_prefix(self.prefix or "") or None
        return self


class Tally(Model):
    """Of a site's verified copies of one type."""

    count: int = 0
    bytes: int = 0
    digest: Sha256 = Field(description="The SHA-256 of their manifest, in the format of `sha256sum`, by key.")
    oldest_verified_at: AwareDatetime | None = None
    expected_digest: Sha256 | None = Field(default=None, description="By the primary's records and the site's filters.")
    excluded_count: int = Field(default=0, description="Blobs that the site is not meant to hold.")


class Reason(StrEnum):
    UNVERIFIED = "unverified"
    DAMAGED = "damaged"
    MISSING = "missing"
    DIFFERENT = "different"
    EXTRA = "extra"


class Difference(Model):
    type: str
    key: str
    reason: Reason
    detail: str


class PartState(StrEnum):
    WAITING = "waiting"
    WORKING = "working"
    DONE = "done"
    SILENT = "silent"


class SitePart(Model):
    """How far a site has got with what every site was asked for."""

    name: str
    role: Role
    state: PartState
    trouble: str | None = Field(default=None, description="What keeps the site from its part.")


class SiteAudit(SitePart):
    agrees: bool = False
    checked_count: int = Field(default=0, description="The blobs that it has gone through so far.")
    types: dict[str, Tally] = Field(default={})
    difference_count: int = 0
    differences: list[Difference] = Field(default=[], description="The first 1,000.")
    problems: list[SiteProblem] = Field(default=[], description="Of blobs or locks that it has and the primary lost.")

    @property
    def count(self) -> int:
        return sum(tally.count for tally in self.types.values())

    @property
    def bytes(self) -> int:
        return sum(tally.bytes for tally in self.types.values())

    @property
    def excluded_count(self) -> int:
        return sum(tally.excluded_count for tally in self.types.values())

    @property
    def oldest_verified_at(self) -> datetime | None:
        return min(filter(None, (tally.oldest_verified_at for tally in self.types.values())), default=None)


class Audit(Model):
    id: UUID
    agree: bool = Field(description="Whether every site has answered, and holds what it should. False until the end.")
    type: str | None
    prefix: str | None
    reverify: bool
    by: str
    as_of: AwareDatetime = Field(description="The audit is of the blobs that were live at this time.")
    position: int = Field(description="The feed's position that covers every change up to then.")
    finished_at: AwareDatetime | None
    uncopied_count: int = Field(default=0, description="Blobs that no secondary is meant to hold.")
    left_out: list[str] = Field(
        default=[], description="Blobs that were replaced or deleted before every site had them, as TYPE/KEY."
    )
    sites: list[SiteAudit]

    @property
    def types_in_use(self) -> list[str]:
        """The one that was asked for, or else those of which some site holds or lacks a blob."""
        tallies = (item for site in self.sites for item in site.types.items())
        used = {type for type, tally in tallies if tally.count or tally.expected_digest not in (None, tally.digest)}
        return [self.type] if self.type else sorted(used)

    @property
    def place(self) -> str:
        if self.type:
            return f"{self.type}/{self.prefix}" if self.prefix else self.type
        return f"{self.prefix} in every type" if self.prefix else "every type"


class SiteReading(SitePart):
    count: int = Field(default=0, description="The blobs that it has queued so far.")
    remaining_count: int = Field(default=0, description="The blobs that it still has to read.")
    damaged_count: int = Field(default=0, description="The copies that it has found damaged since it began.")


class Reverification(Model):
    id: UUID
    by: str
    created_at: AwareDatetime
    finished: bool = Field(
        description="Whether every site is done or silent. A silent one does its part on its return."
    )
    sites: list[SiteReading]
