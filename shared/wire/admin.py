"""Types and sites, as the API shows them."""

from typing import Annotated

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field

from shared.wire.blobs import RequestBody
from shared.wire.keys import SITE_NAME, check_prefix, check_type_name


class TypeSettings(RequestBody):
    replication_enabled: bool = Field(default=True, description="While false, secondaries copy no more of this type.")
    expire_after: int | None = Field(
        default=None,
        gt=0,
        le=1000 * 365 * 86_400,
        description="Blobs move to the trash this many seconds after they were last written or restored.",
    )


class BlobType(BaseModel):
    name: str = Field(examples=["job_artifact"])
    replication_enabled: bool
    expire_after: int | None = None


def _check_selector(selector: str) -> str:
    type, _, prefix = selector.partition("/")
    return f"{check_type_name(type)}/{check_prefix(prefix)}".removesuffix("/")


Selectors = Annotated[list[Annotated[str, AfterValidator(_check_selector)]], Field(max_length=1000, fail_fast=True)]


class Controls(BaseModel):
    """What a secondary copies, and how fast."""

    paused: bool = Field(default=False, description="Stops copying. The feed and reads go on.")
    include: Selectors = Field(default=[], description="Each is `type` or `type/prefix`. Empty means everything.")
    exclude: Selectors = Field(default=[], description="Wins over `include`. Copies stay until they are pruned.")
    bandwidth_limit: int | None = Field(default=None, gt=0, lt=2**53, description="Bytes a second, for the whole site.")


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
