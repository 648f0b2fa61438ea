"""Tokens, and what each may do."""

from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Annotated, Self

from pydantic import AfterValidator, AwareDatetime, ConfigDict, Field, model_validator

from shared.wire.blobs import RequestBody, SiteTime
from shared.wire.errors import GeoblobError
from shared.wire.keys import SITE_NAME, TYPE_NAME, canonical_type, check_prefix, is_under
from shared.wire.model import Model

DEFAULT_OVERLAP = 86_400
_CLOCK_SKEW = timedelta(minutes=1)


class Scope(StrEnum):
    """Each includes those before it."""

    MONITOR = "monitor"
    READ = "read"
    CREATE = "create"
    WRITE = "write"
    ADMIN = "admin"


_RANK = {scope: rank for rank, scope in enumerate(Scope)}


class Grant(Model):
    """Who is calling, and what they may do."""

    name: str = Field(examples=["ci"])
    scope: Scope
    types: list[str] | None = Field(default=None, description="Null means every type.")
    prefix: str = ""
    expires_at: AwareDatetime | None = None

    @property
    def is_limited(self) -> bool:
        return self.types is not None or bool(self.prefix)

    def has(self, scope: Scope) -> bool:
        return _RANK[self.scope] >= _RANK[scope]

    def covers(self, type: str, key_or_prefix: str) -> bool:
        return is_under(key_or_prefix, self.prefix) and (self.types is None or canonical_type(type) in self.types)

    def require_scope(self, scope: Scope) -> None:
        if not self.has(scope):
            raise GeoblobError("forbidden", f"The token {self.name} has the scope {self.scope}; this needs {scope}.")

    def require(self, type: str, key_or_prefix: str) -> None:
        if not self.covers(type, key_or_prefix):
            raise self.out_of_bounds()

    def out_of_bounds(self) -> GeoblobError:
        places = ", ".join(f"{type}/{self.prefix}".rstrip("/") for type in self.types or ["TYPE"])
        return GeoblobError("forbidden", f"The token {self.name} opens only {places}.")


_TypeNames = Annotated[
    list[Annotated[str, Field(pattern=TYPE_NAME), AfterValidator(canonical_type)]],
    Field(min_length=1, max_length=1000, fail_fast=True),
]


class TokenRequest(RequestBody):
    model_config = ConfigDict(json_schema_extra={"examples": [{"name": "ci", "scope": "create", "types": ["upload"]}]})

    name: str = Field(pattern=SITE_NAME)
    scope: Scope
    types: _TypeNames | None = None
    prefix: str | None = None
    expires_at: SiteTime | None = None
    s3: bool = Field(default=False, description="Whether it also has a pair of S3 keys.")

    @model_validator(mode="after")
    def _limits_that_hold(self) -> Self:
        self.prefix = check_prefix(self.prefix or "")
        if self.scope in (Scope.MONITOR, Scope.ADMIN) and (self.types or self.prefix):
            raise ValueError(f"the scope {self.scope} covers the whole site, so it takes no types or prefix")
        if self.expires_at and self.expires_at < datetime.now(UTC) - _CLOCK_SKEW:
            raise ValueError(f"expires_at is in the past: {self.expires_at.isoformat()}")
        return self


class Token(Grant):
    created_at: AwareDatetime
    s3: bool = False


class S3Keys(Model):
    access_key_id: str
    secret_access_key: str


class NewToken(Token):
    token: str = Field(description="Shown this once: the sites keep only its hash.")
    access_key_id: str | None = None
    secret_access_key: str | None = None


class Rotation(RequestBody):
    overlap: float = Field(
        default=DEFAULT_OVERLAP, ge=0, le=365 * 86_400, description="For how many more seconds the old token works."
    )
