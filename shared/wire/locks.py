"""Locks, which keep a blob's bytes until a date or for as long as a legal hold lasts."""

import math
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Annotated, Self
from uuid import UUID

from pydantic import AwareDatetime, BeforeValidator, ConfigDict, Field, model_validator

from shared.wire.blobs import Affected, RequestBody, SiteTime
from shared.wire.keys import TypeRef
from shared.wire.model import Model

LONGEST_RETENTION = 100 * 365 * 86_400
_CLOCK_SKEW = timedelta(minutes=15)


class LockMode(StrEnum):
    GOVERNANCE = "governance"
    """An admin may shorten or lift it."""
    COMPLIANCE = "compliance"
    """Nobody may."""


_AnyCaseMode = Annotated[LockMode, BeforeValidator(lambda mode: mode.lower() if isinstance(mode, str) else mode)]


class Retention(RequestBody):
    """The lock that each new blob of a type gets."""

    mode: _AnyCaseMode
    seconds: int = Field(gt=0, le=LONGEST_RETENTION)

    def lock_from(self, now: datetime) -> "Lock":
        until = datetime.fromtimestamp(math.ceil(now.timestamp()) + self.seconds, UTC)
        return Lock(lock_mode=self.mode, retain_until=until)


class Lock(Model):
    lock_mode: LockMode | None = None
    retain_until: AwareDatetime | None = None
    legal_hold: bool = False

    def retains_at(self, now: datetime) -> bool:
        return self.retain_until is not None and self.retain_until > now

    def holds_at(self, now: datetime) -> bool:
        return self.legal_hold or self.retains_at(now)

    def fulfils(self, asked: "Lock", now: datetime) -> bool:
        """Whether this lock is as strong as that one. It may end a little earlier, since clients compute dates."""
        if asked.legal_hold and not self.legal_hold:
            return False
        is_softer = asked.lock_mode == LockMode.COMPLIANCE != self.lock_mode
        return not asked.retain_until or (self.retains_at(max(asked.retain_until - _CLOCK_SKEW, now)) and not is_softer)

    def with_lock(self, other: "Lock", now: datetime) -> "Lock":
        """This lock, with the other's hold, and with its date and mode unless that would weaken it."""
        ends = self.retain_until if self.retains_at(now) else None
        outlasts = other.retain_until and (not ends or other.retain_until >= ends)
        softens = ends and self.lock_mode == LockMode.COMPLIANCE != other.lock_mode
        dated = other if outlasts and not softens else self
        hold = self.legal_hold or other.legal_hold
        return Lock(lock_mode=dated.lock_mode, retain_until=dated.retain_until, legal_hold=hold)


class LockChange(RequestBody):
    """What is left out stays as it is."""

    mode: _AnyCaseMode | None = Field(default=None, description="With `until`. Null lifts a governance lock.")
    until: SiteTime | None = None
    legal_hold: bool = Field(default=False, description="Lifting one needs the scope `admin`.")
    bypass_governance: bool = Field(default=False, description="Lets an admin shorten or change a governance lock.")

    @property
    def sets_retention(self) -> bool:
        return not self.model_fields_set.isdisjoint({"mode", "until"})

    @property
    def sets_hold(self) -> bool:
        return "legal_hold" in self.model_fields_set

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.mode is None) != (self.until is None):
            raise ValueError("give `mode` and `until` together")
        if not (self.sets_retention or self.sets_hold):
            raise ValueError("give `mode` and `until`, or `legal_hold`")
        return self


class LockRequest(LockChange):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"type": "upload", "key": "hello.txt", "legal_hold": True}]}
    )

    type: TypeRef
    key: str | None = None
    version: UUID | None = Field(default=None, description="With `key`. By default its live blob is meant.")
    prefix: str | None = Field(default=None, description="The empty prefix means the whole type.")
    all_versions: bool = Field(default=False, description="Not only the live blobs.")

    @model_validator(mode="after")
    def _one_name(self) -> Self:
        if (self.key is None) == (self.prefix is None):
            raise ValueError("give either `key` or `prefix`")
        if self.version and (self.key is None or self.all_versions):
            raise ValueError("`version` goes with `key` alone")
        return self


class Locked(Affected):
    refused_count: int = Field(default=0, description="Blobs that keep a lock which this one would have weakened.")
    refused: list[str] = Field(default=[], description="The keys of the first 1,000 of them.")
