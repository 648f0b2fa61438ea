"""The one status model, which the API, the heartbeat and the command line all render."""

from datetime import timedelta
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field, computed_field

from shared.wire.locks import Retention
from shared.wire.model import Model

SILENCE_LIMIT = timedelta(seconds=15)
"""Two sites that have not heard from each other for this long are out of contact."""


class Role(StrEnum):
    PRIMARY = "primary"
    SECONDARY = "secondary"


def percentage(part: int, whole: int) -> float:
    """Rounds down, so that 100 means all of them."""
    return part * 10_000 // whole / 100 if whole else 100.0


class SiteProblem(Model):
    code: str
    message: str


class SiteWarning(SiteProblem):
    """Something that needs a look, though the site works."""

    about: str | None = Field(default=None, description="The type, token, webhook or disk, if it is about one.")
    since: AwareDatetime | None = Field(default=None, description="Of a mass change: when it began.")


class TypeCounts(Model):
    count: int = Field(default=0, description="Live blobs and versions that the site should hold.")
    bytes: int = 0
    oldest_verified_at: AwareDatetime | None = None
    rechecking_count: int = Field(default=0, description="Blobs that have a verdict and are being read again.")


class PrimaryCounts(TypeCounts):
    replication_enabled: bool = True
    expire_after: int | None = None
    wait_for_copies: int = 0
    versioning: bool = False
    keep_versions: int | None = None
    retention: Retention | None = None
    public: bool = False
    checksum_pending_count: int = 0
    checksummed_count: int = 0
    checksum_failed_count: int = 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def checksummed_percentage(self) -> float:
        return percentage(self.checksummed_count, self.count)


class SecondaryCounts(TypeCounts):
    excluded_count: int = 0
    pending_count: int = 0
    started_count: int = 0
    synced_count: int = 0
    failed_count: int = 0
    verified_count: int = 0
    verification_failed_count: int = 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def synced_percentage(self) -> float:
        return percentage(self.synced_count, self.count)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verified_percentage(self) -> float:
        return percentage(self.verified_count, self.count)


class SiteStatus(Model):
    name: str
    version: str | None = Field(default=None, description="Null for a secondary that has never reported.")
    epoch: int = 0
    position: int = Field(default=0, description="The last change in the feed that this site knows.")
    problems: list[SiteProblem] = Field(default=[], fail_fast=True)
    warnings: list[SiteWarning] = Field(default=[], fail_fast=True, description="They leave `healthy` as it is.")
    as_of: AwareDatetime = Field(description="When this status was taken, by the site's own clock.")
    unverified_since: AwareDatetime | None = Field(
        default=None, description="Since when the longest-waiting blob has been unverified, by the same clock."
    )
    open_request_count: int = Field(default=0, description="Resync and reverify requests still being gone through.")
    unknown_file_count: int = Field(default=0, description="Files in the store that no row knows.")
    database_restored_at: AwareDatetime | None = Field(
        default=None, description="When the site last noticed a restore."
    )

    @computed_field  # type: ignore[prop-decorator]
    @property
    def healthy(self) -> bool:
        return not self.problems


class SecondaryStatus(SiteStatus):
    role: Literal[Role.SECONDARY] = Role.SECONDARY
    in_sync: bool = False
    primary_url: str | None = None
    primary_position: int | None = Field(default=None, description="The end of the feed; null when out of contact.")
    last_contact_at: AwareDatetime | None = None
    lag_seconds: float = Field(default=0, allow_inf_nan=False)
    pending_bytes: int = 0
    downloaded_bytes: int = 0
    stranded_count: int = 0
    relisting: bool = Field(default=False, description="After a restore or a failover, the feed is being read anew.")
    paused: bool = False
    bandwidth_limit: int | None = None
    download_rate: float = Field(default=0, ge=0, allow_inf_nan=False, description="Bytes a second, lately.")
    types: dict[str, SecondaryCounts] = Field(default={}, fail_fast=True)

    @computed_field(description="At that rate; null while nothing is arriving.")  # type: ignore[prop-decorator]
    @property
    def seconds_left(self) -> int | None:
        return self.pending_bytes // int(self.download_rate) if self.download_rate >= 1 else None


class PrimaryStatus(SiteStatus):
    role: Literal[Role.PRIMARY] = Role.PRIMARY
    fenced: bool = Field(default=False, description="It takes no writes, because of a failover.")
    types: dict[str, PrimaryCounts]
    secondaries: list[SecondaryStatus]


AnyStatus = PrimaryStatus | SecondaryStatus
Status = Annotated[AnyStatus, Field(discriminator="role")]


def sites_in(status: AnyStatus) -> list[AnyStatus]:
    """The site itself, and then its secondaries."""
    return [status, *(status.secondaries if isinstance(status, PrimaryStatus) else ())]
