"""Types and sites, as the API shows them."""

from datetime import datetime
from operator import not_
from typing import Annotated, Any

from pydantic import AfterValidator, AwareDatetime, ConfigDict, Field

from shared.wire.blobs import RequestBody
from shared.wire.keys import SITE_NAME, check_prefix, check_type_name
from shared.wire.locks import Retention
from shared.wire.model import Model

NEVER_PUBLIC = ("api", "lfs", "static")
"""Names under which a site serves something else."""
_LONGEST_AGE = 1000 * 365 * 86_400


class TypeSettings(RequestBody):
    replication_enabled: bool = Field(default=True, description="While false, secondaries copy no more of this type.")
    expire_after: int | None = Field(
        default=None,
        gt=0,
        le=_LONGEST_AGE,
        description="Blobs move to the trash this many seconds after they were last written or restored.",
    )
    wait_for_copies: int = Field(
        default=0,
        ge=0,
        le=1000,
        description="A write is acknowledged once this many secondaries have verified it. PUT keeps it if left out.",
    )
    versioning: bool = Field(default=False, description="Replaced and deleted blobs stay as versions.")
    keep_versions: int | None = Field(
        default=None, gt=0, le=_LONGEST_AGE, description="A version moves to the trash after this many seconds as one."
    )
    retention: Retention | None = Field(default=None, description="The lock of each new blob. It needs versioning.")
    public: bool = Field(default=False, description="Anyone may read its live blobs, at `/TYPE/KEY`.")


class _TypeColumns(Model):
    name: str = Field(examples=["job_artifact"])
    replication_enabled: bool
    expire_after: int | None = None
    wait_for_copies: int = 0
    versioning: bool = False
    keep_versions: int | None = None
    retention: Retention | None = None
    public: bool = False


class ExpiryRule(Model):
    """A lifecycle rule of S3 that moves blobs to the trash. Times are in seconds."""

    id: str
    prefix: str | None = None
    is_filtered: bool = Field(default=False, description="Whether it also selects by tags or size.")
    expire_after: int | None = None
    expire_at: datetime | None = None
    keep_versions: int | None = None


class BlobType(_TypeColumns):
    object_lock: bool = Field(default=False, exclude_if=not_, description="Left out unless S3's Object Lock is on.")
    expiry_rules: list[ExpiryRule] = Field(
        default=[], exclude_if=not_, description="Those besides `expire_after` and `keep_versions`, if any."
    )


class Protection(Model):
    """The settings of a type that keep its blobs."""

    versioning: bool = False
    object_lock: bool = False
    keep_versions: int | None = Field(default=None, gt=0, le=_LONGEST_AGE)
    retention: Retention | None = None


class TypeRecord(_TypeColumns):
    """A type as sites keep it."""

    attributes: dict[str, Any] = Field(default={}, description="When it was made, and what only S3 cares about.")

    @property
    def has_versions(self) -> bool:
        """Whether versioning is on, or has been. S3 calls the latter suspended."""
        return self.versioning or bool(self.attributes.get("suspended"))

    @property
    def has_object_lock(self) -> bool:
        return self.versioning and bool(self.attributes.get("object_lock"))

    @property
    def protection(self) -> Protection:
        return Protection(**vars(self), object_lock=self.has_object_lock)


def _check_selector(selector: str) -> str:
    type, _, prefix = selector.partition("/")
    return f"{check_type_name(type)}/{check_prefix(prefix)}".removesuffix("/")


Selectors = Annotated[list[Annotated[str, AfterValidator(_check_selector)]], Field(max_length=1000, fail_fast=True)]


class Controls(Model):
    """What a secondary copies, and how fast."""

    paused: bool = Field(default=False, description="Stops copying. The feed and reads go on.")
    include: Selectors = Field(default=[], description="Each is `type` or `type/prefix`. Empty means everything.")
    exclude: Selectors = Field(default=[], description="Wins over `include`. Copies stay until they are pruned.")
    bandwidth_limit: int | None = Field(default=None, gt=0, lt=2**53, description="Bytes a second, for the whole site.")

    def lets_through(self, type: str, key: str) -> bool:
        def is_under(selectors: list[str]) -> bool:
            return f"{type}/{key}/".startswith(tuple(f"{selector}/" for selector in selectors))

        return (not self.include or is_under(self.include)) and not is_under(self.exclude)


class ControlsChange(Controls, RequestBody):
    """A field that is left out stays as it is."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"exclude": ["upload/tmp"], "bandwidth_limit": 10**7}]})


class SiteRequest(RequestBody):
    name: str = Field(pattern=SITE_NAME, examples=["berlin"])
    paused: bool = False


class RegisteredSite(Controls):
    name: str = Field(examples=["berlin"])
    created_at: AwareDatetime
    last_contact_at: AwareDatetime | None
    url: str | None = Field(default=None, description="Its address, as it last reported it.")


class NewSite(RegisteredSite):
    token: str = Field(description="Shown this once: the primary keeps only its hash.")
    primary_url: str = Field(description="Where the secondary finds the primary.")
