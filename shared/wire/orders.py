"""Orders: what a primary asks of every site, and what each reports. Sites call in, so none needs an open port."""

from uuid import UUID

from pydantic import AwareDatetime, Field

from shared.wire.admin import Controls
from shared.wire.audits import AuditRequest, Difference, Tally
from shared.wire.blobs import MOST_NAMED, Sha256
from shared.wire.model import Model
from shared.wire.recovery import RedoRequest
from shared.wire.status import SiteProblem

MOST_OVERTAKEN = 10_000


class Reach(Model):
    """What a site is meant to hold."""

    controls: Controls = Controls()
    disabled_types: list[str] = Field(default=[])

    def has(self, type: str, key: str) -> bool:
        return type not in self.disabled_types and self.controls.lets_through(type, key)

    def has_all(self, type: str) -> bool:
        return type not in self.disabled_types and not (self.controls.include or self.controls.exclude)


class AuditTask(AuditRequest):
    as_of: AwareDatetime
    position: int
    types: list[str]
    reaches: dict[str, Reach] = Field(description="By the name of each site.")
    left_out: dict[UUID, str] | None = Field(default=None, description="Set once every site has said what it lacks.")


class PartReport(Model):
    """A site's part so far. It is stored whole, so the work goes on after a restart."""

    began_at: AwareDatetime = Field(description="By the site's own clock.")
    is_done: bool = False
    trouble: str | None = None
    count: int = 0

    # Of a reverify.
    request_id: int | None = None
    is_queued: bool = False
    remaining_count: int = 0
    damaged_count: int = 0

    # Of an audit.
    overtaken: dict[UUID, str] | None = Field(default=None, max_length=MOST_OVERTAKEN)
    tallies: dict[str, Tally] | None = None
    recorded: dict[str, dict[str, Sha256]] = Field(
        default={}, description="By site and type: the digest of what that site should hold, by this one's records."
    )
    uncopied_count: int = 0
    difference_count: int = 0
    differences: list[Difference] = Field(default=[], max_length=MOST_NAMED, fail_fast=True)
    problems: list[SiteProblem] = Field(default=[], max_length=10, fail_fast=True)


class Order(Model):
    site: str = Field(description="The name of the site that asks.")
    audit: AuditTask | None = None
    reverify: RedoRequest | None = None
    is_closed: bool
    report: PartReport | None = Field(description="The last one that it sent, unless it has just sent one.")
    expected: dict[str, Sha256] | None = Field(default=None, description="Of an audit: the primary's digests for it.")


class ManifestPage(Model):
    checksums: dict[str, Sha256] = Field(description="By key.")
    last_key: str | None = Field(description="Where the next page starts. Null at the end.")
