"""Promoting and following: what an operator asks and is told, and what the sites say to each other."""

from typing import Annotated
from uuid import UUID

from pydantic import AwareDatetime, Field, StringConstraints, computed_field

from shared.wire.blobs import LONGEST_WAIT, Blob, RequestBody
from shared.wire.model import Model
from shared.wire.replication import Roster, Term
from shared.wire.status import SiteProblem
from shared.wire.urls import SiteUrl

PROMOTION_TIMEOUT = 60


class PromoteRequest(RequestBody):
    force: bool = Field(default=False, description="Take over at once, without the primary and what only it has.")
    dry_run: bool = False
    timeout: float = Field(
        default=PROMOTION_TIMEOUT, gt=0, le=LONGEST_WAIT, description="Seconds for catching up, and again for draining."
    )


class Promotion(Model):
    name: str
    url: str = Field(description="Where the other sites are to follow it.")
    promoted: bool = Field(default=False, description="False in a dry run, and if the site was the primary already.")
    already_primary: bool = False
    obstacles: list[SiteProblem] = Field(default=[])
    epoch: int
    position: int = Field(description="Of sites with the same epoch, that with the highest knows the most.")
    relisting: bool = Field(default=False, description="It is reading the feed anew, so `position` says too little.")
    former_primary: str | None = None
    last_contact_at: AwareDatetime | None = None
    unread_count: int = Field(default=0, description="Changes that the site had heard of, but not read.")
    missing_count: int = Field(default=0, description="Live blobs that it knows, but has no good copy of.")
    missing: list[Blob] = Field(default=[], description="The first 1,000 of them.")
    stranded_count: int = Field(default=0, description="Force makes them live, or trashes those whose key is taken.")
    other_sites: dict[str, str | None] = Field(default={}, description="The other sites, with their addresses.")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ready(self) -> bool:
        return not self.obstacles


class FollowRequest(RequestBody):
    primary_url: SiteUrl = Field(examples=["http://127.0.0.1:8471"])
    site_token: Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^\s*[!-~]+\s*$")] | None = Field(
        default=None, description="Default: the token that the site has."
    )


class Following(Model):
    name: str = Field(description="The name under which the primary knows this site.")
    primary_url: str
    epoch: int


class FenceRequest(Model):
    seconds: float = Field(
        gt=0, le=60, strict=True, description="Writes go on after this long, unless the fence is asked for again."
    )


class Handover(Model):
    cursor: str = Field(description="The caller has verified every blob up to here.")
    url: SiteUrl


class Succession(Model):
    term: Term
    roster: Roster
    restored_at: AwareDatetime | None = Field(default=None, description="So that a restore still puts expiry off.")
    now: AwareDatetime | None = Field(default=None, description="The primary's clock, after its last write.")


class Introduction(Model):
    site_id: UUID
    term: Term | None
    url: SiteUrl | None = Field(default=None, description="Given by a site that is the primary of that term.")


class Standing(Model):
    """A primary's answer to a site."""

    term: Term
    name: str = Field(description="The caller's.")
    primary_name: str
    stepped_down: SiteProblem | None = None
