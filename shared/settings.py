"""A site's settings: from flags, then `GEOBLOB_*` variables, then the files that those name, then `geoblob.toml`."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from shared.environment import check_token, default_dir, expanded, secret_from_environment
from shared.settings_file import PER_SITE, Entry, entries_in, files_for, unknown
from shared.units import parse_duration, parse_size
from shared.wire.errors import GeoblobError
from shared.wire.keys import SITE_NAME
from shared.wire.status import Role
from shared.wire.urls import SiteUrl

SECRETS = ("database_url", "database_password", "admin_token", "site_token")
DEFAULT_PORTS = {Role.PRIMARY: 8470, Role.SECONDARY: 8471}
_BUCKET_AND_PREFIX = r"(?a)\w[\w.-]*(/(?!\.+(/|$))[\w.=-]+)*"
_EXPECTED = {"bool_parsing": "expected true or false", "int_parsing": "expected a whole number"}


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


def _site_name(text: str) -> str:
    if not re.fullmatch(SITE_NAME, text):
        raise ValueError("expected up to 63 letters, digits and _.-, starting with no sign")
    return text


def _unless_a_service_link(text: str) -> str | None:
    """Kubernetes sets GEOBLOB_PORT=tcp://ADDRESS in every pod once there is a Service named geoblob."""
    return None if text.startswith("tcp://") else text


Port = Annotated[Annotated[int, Field(ge=0, le=65535)] | None, _from_text(_unless_a_service_link)]
SiteName = Annotated[str, AfterValidator(_site_name)]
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

    _given: frozenset[str] = frozenset()

    name: SiteName | None = None
    role: Role | None = None
    dir: Folder = Field(default_factory=default_dir)
    host: str = "127.0.0.1"
    port: Port = None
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
    backup_to: Storage | None = None
    backup_every: Seconds = Field(default=86_400, ge=1)

    admin_token: Token | None = None
    primary_url: SiteUrl | None = None
    site_token: Token | None = None
    pair: SiteName | None = None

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

    # Only `geoblob up` uses these.
    primary_port: Port = None
    secondary_port: Port = None
    push: File | None = None

    @classmethod
    def load(cls, **flags: Any) -> Self:
        """Flags that are None were not given."""
        given = {name: value for name, value in flags.items() if value is not None}
        from_files = {name: secret_from_environment(name) for name in SECRETS if name not in given}
        values: dict[str, Any] = {name: secret for name, secret in from_files.items() if secret} | given
        try:
            settings = cls(**values)
        except ValidationError as error:
            name, reason = _first_of(error)
            source = f"--{name.replace('_', '-')}" if name in given else f"GEOBLOB_{name.upper()}"
            raise GeoblobError("invalid_setting", f"{source} is not valid: {reason}.") from None
        settings._given = frozenset(name for name in settings.model_fields_set if getattr(settings, name) is not None)
        return settings.in_folder(settings.dir)

    def in_folder(self, folder: Path) -> Self:
        """These settings for the site in this folder. Its files fill in what no flag or variable has given."""
        filed: dict[str, object] = {}
        for file in files_for(folder):
            filed |= _settings_in(file, is_shared=file.parent != folder)
        return self.model_copy(update={name: filed[name] for name in filed.keys() - self._given} | {"dir": folder})

    @property
    def given(self) -> frozenset[str]:
        """The settings that came from flags and variables."""
        return self._given

    @property
    def store_place(self) -> Path | str:
        return self.storage or self.dir / "blobs"

    @property
    def pair_ports(self) -> list[int]:
        chosen = {Role.PRIMARY: self.primary_port, Role.SECONDARY: self.secondary_port}
        return [DEFAULT_PORTS[role] if port is None else port for role, port in chosen.items()]

    @property
    def idle_pause(self) -> float:
        """How often an idle loop looks for what no wakeup announces: dead leases, and other processes' work."""
        return min(self.poll_interval, self.lease / 4)

    @property
    def brief_wait(self) -> float:
        """For how many seconds a client of S3 or Git LFS may be left to hear nothing."""
        return self.silence_timeout / 6

    @property
    def frozen_after(self) -> float:
        """After how many silent seconds PostgreSQL takes a process for frozen, and drops its locks."""
        return min(max(self.lease, 5), 3600)


def _settings_in(file: Path, *, is_shared: bool) -> dict[str, object]:
    """The checked values in a `geoblob.toml`. A pair's file is shared by its two sites."""
    known = [*Settings.model_fields, *(f"{name}_file" for name in SECRETS)]
    entries, values = entries_in(file), dict[str, Any]()
    for name, entry in list(entries.items()):
        if name not in known:
            raise unknown(name, entry, known)
        if name == "dir" and Path(entry.place()).resolve() != file.parent.resolve():
            raise entry.mistake("cannot name another folder, since it says where this file is. Give --dir")
        if is_shared and name.startswith(PER_SITE):
            raise entry.mistake("cannot be shared by a pair. Move it to the geoblob.toml in primary/ or secondary/")
        if name in Settings.model_fields:
            values[name] = _as_text(name, entry)
        elif (secret := name.removesuffix("_file")) in entries:
            raise entry.mistake(f"repeats `{entries[secret].key}`. Remove one of them")
        else:
            entries[secret], values[secret] = entry, entry.secret_in_file()
    try:
        checked = Settings(**values) if values else None
    except ValidationError as error:
        name, reason = _first_of(error)
        raise entries[name].mistake(f"is not valid: {reason}") from None
    return {name: getattr(checked, name) for name in values}


def _as_text(name: str, entry: Entry) -> str:
    """An entry's value as its variable would hold it, so that the same rules check both."""
    kinds = list(_parts_of(Settings.model_fields[name].annotation))
    if Path in kinds:
        return entry.place()
    return str(entry.value) if any(kind in kinds for kind in (bool, int, float)) else entry.text()


def _parts_of(annotation: object) -> Iterator[object]:
    yield annotation
    for part in get_args(annotation):
        yield from _parts_of(part)


def _first_of(error: ValidationError) -> tuple[str, str]:
    """The name of the first setting that is not valid, and the reason."""
    first = error.errors()[0]
    reason = _EXPECTED.get(first["type"], first["msg"].removeprefix("Value error, "))
    return str(first["loc"][0]), reason
