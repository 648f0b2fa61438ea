"""A site's settings: from flags, then `GEOBLOB_*` variables, then the files that `GEOBLOB_*_FILE` variables name."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from shared.environment import check_token, default_dir, expanded, secret_from_environment
from shared.units import parse_duration, parse_size
from shared.wire.errors import GeoblobError
from shared.wire.keys import SITE_NAME
from shared.wire.status import Role
from shared.wire.urls import SiteUrl

SECRETS = ("database_url", "database_password", "admin_token", "site_token")
DEFAULT_PORTS = {Role.PRIMARY: 8470, Role.SECONDARY: 8471}
_BUCKET_AND_PREFIX = r"(?a)\w[\w.-]*(/(?!\.+(/|$))[\w.=-]+)*"


def _from_text(parse: Callable[[str], object]) -> BeforeValidator:
    return BeforeValidator(lambda value: parse(value) if isinstance(value, str) else value)


def _storage(value: object) -> Path | str:
    scheme, is_url, rest = str(value).strip().partition("://")
    if not is_url:
        return expanded(str(value))
    if scheme.lower() != "s3":
        raise ValueError("expected a folder or s3://bucket/prefix; an S3 server's address goes in AWS_ENDPOINT_URL")
    if not re.fullmatch(_BUCKET_AND_PREFIX, place := rest.rstrip("/")):
        raise ValueError("expected s3://bucket or s3://bucket/prefix, made of letters, digits and ._-=")
    return f"s3://{place}"


def _folder(value: object) -> Path:
    if "://" in str(value):
        raise ValueError("expected a folder")
    return expanded(str(value))


def _domain(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9-]+(\.[a-z0-9-]+)*", domain := text.strip(" .").lower()):
        raise ValueError("expected a host name such as s3.example.com, with no scheme or port")
    return domain


def _unless_a_service_link(text: str) -> str | None:
    """Kubernetes sets GEOBLOB_PORT=tcp://ADDRESS in every pod once there is a Service named geoblob."""
    return None if text.startswith("tcp://") else text


Port = Annotated[int, Field(ge=0, le=65535)]
Seconds = Annotated[float, _from_text(parse_duration), Field(ge=0, le=100 * 365 * 86_400)]
Size = Annotated[int, _from_text(parse_size), Field(gt=0)]
Folder = Annotated[Path, BeforeValidator(_folder)]
File = Annotated[Path, BeforeValidator(expanded)]
Storage = Annotated[Path | str, PlainValidator(_storage)]
"""A folder, or as text the URL of a bucket."""
Token = Annotated[SecretStr, _from_text(check_token)]


class Settings(BaseSettings):
    """docs/configuration.md describes each."""

    model_config = SettingsConfigDict(env_prefix="GEOBLOB_", env_ignore_empty=True, frozen=True)

    role: Role | None = None
    dir: Folder = Field(default_factory=default_dir)
    host: str = "127.0.0.1"
    port: Annotated[Port | None, _from_text(_unless_a_service_link)] = None
    workers: int = Field(default=1, ge=1, le=64)
    public_url: SiteUrl | None = None
    tls_cert: File | None = None
    tls_key: File | None = None
    ca_file: File | None = None
    log_format: Literal["text", "json"] = "text"
    database_url: SecretStr | None = None
    database_password: SecretStr | None = None
    storage: Storage | None = None
    s3_instance_credentials: bool = False
    s3_domain: Annotated[str, AfterValidator(_domain)] | None = None
    no_migrate: bool = False
    forward_writes: bool = False

    admin_token: Token | None = None
    primary_url: SiteUrl | None = None
    site_token: Token | None = None
    pair: str | None = Field(default=None, pattern=SITE_NAME)

    lease: Seconds = Field(default=30, ge=1)
    silence_timeout: Seconds = Field(default=30, gt=0)
    poll_interval: Seconds = Field(default=5, gt=0)
    trash_retention: Seconds = 7 * 86_400
    reverify_every: Seconds = Field(default=30 * 86_400, ge=1)
    upload_expiry: Seconds = Field(default=7 * 86_400, ge=1)
    event_retention: Seconds = Field(default=90 * 86_400, ge=1)
    reverify_rate: Size = 100 * 2**20

    max_blob_size: Size = 2**40
    max_json_size: Size = 2**20
    max_metadata_size: Size = 2048
    max_archive_members: int = Field(default=1_000_000, gt=0)
    max_archive_size: Size = 64 * 2**30

    @classmethod
    def load(cls, **flags: Any) -> Self:
        """Flags that are None were not given."""
        given = {name: value for name, value in flags.items() if value is not None}
        from_files: dict[str, Any] = {name: secret_from_environment(name) for name in SECRETS if name not in given}
        try:
            return cls(**(from_files | given))
        except ValidationError as error:
            first = error.errors()[0]
            name, reason = str(first["loc"][0]), first["msg"].removeprefix("Value error, ")
            source = f"--{name.replace('_', '-')}" if name in given else f"GEOBLOB_{name.upper()}"
            raise GeoblobError("invalid_setting", f"{source} is not valid: {reason}.") from None

    @property
    def store_place(self) -> Path | str:
        return self.storage or self.dir / "blobs"

    @property
    def idle_pause(self) -> float:
        """How often an idle loop looks for what no wakeup announces: dead leases, and other processes' work."""
        return min(self.poll_interval, self.lease / 4)
