"""types."""

from typing import Annotated, Any

import typer

from geoblob.cli.connection import SiteCommands, connect
from geoblob.cli.options import Json, Name, seconds
from geoblob.cli.output import format_time, print_list, print_result, warn
from geoblob.client import Client
from geoblob.client.admin import TypeChanges
from shared.units import exact_duration
from shared.wire.admin import BlobType, ExpiryRule
from shared.wire.errors import GeoblobError
from shared.wire.keys import canonical_type
from shared.wire.locks import LockMode

types = SiteCommands(name="types", help="List and manage the types of blob.")
app = typer.Typer()
app.add_typer(types, rich_help_panel="Administration")


@types.listing
def list_types(json: Json = False) -> None:
    """List the types."""
    with connect() as client:
        print_list(
            client.types(), json, ("type", "replication", "expires", "waits for", "versions", "locks", "access"), _row
        )


@types.command("add")
def add_type(name: Name, json: Json = False) -> None:
    """Add a type. One that exists stays as it is."""
    with connect() as client:
        _print_type(_find(client, name) or client.put_type(name), json)


@types.command()
def enable(name: Name, json: Json = False) -> None:
    """Switch a type's replication on."""
    _print_type(_change(name, replication_enabled=True), json)


@types.command()
def disable(name: Name, json: Json = False) -> None:
    """Switch a type's replication off. Secondaries keep the copies that they have."""
    _print_type(_change(name, replication_enabled=False), json)


@types.command()
def expire(
    name: Name,
    after: Annotated[str, typer.Argument(metavar="AGE", help="A duration with its unit, such as 30d; or never.")],
    json: Json = False,
) -> None:
    """Move a type's blobs to the trash at this age, counted from when each was last written or restored."""
    _print_type(_change(name, expire_after=_age(after, "AGE", "never")), json)


@types.command("set")
def set_type(
    name: Name,
    wait_for_copies: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="Acknowledge a write once this many secondaries have verified it."),
    ] = None,
    versioning: Annotated[bool | None, typer.Option(help="Keep replaced and deleted blobs as versions.")] = None,
    keep_versions: Annotated[
        str | None, typer.Option(metavar="AGE", help="Move a version to the trash after so long as one; or forever.")
    ] = None,
    retention: Annotated[
        str | None, typer.Option(metavar="MODE:AGE", help="Lock each new blob, as in compliance:90d; or off.")
    ] = None,
    public: Annotated[bool | None, typer.Option(help="Let anyone read its live blobs, at URL/TYPE/KEY.")] = None,
    json: Json = False,
) -> None:
    """Change a type's settings. What is not given stays as it is."""
    changes: TypeChanges = {}
    if wait_for_copies is not None:
        changes["wait_for_copies"] = wait_for_copies
    if versioning is not None:
        changes["versioning"] = versioning
    if keep_versions is not None:
        changes["keep_versions"] = _age(keep_versions, "--keep-versions", "forever")
    if retention is not None:
        changes["retention"] = _retention(retention)
    if public is not None:
        changes["public"] = public
    if not changes:
        raise GeoblobError("invalid_setting", "Give a setting to change; see `geoblob types set --help`.")
    with connect() as client:
        before = _find(client, name) if versioning is False else None
        _print_type(client.change_type(name, **changes), json)
    if before and before.object_lock:
        lost = "Object Lock is off too, and --versioning does not bring it back. The locks that blobs have still hold."
        warn(lost, "Warning: ")


def _age(text: str, name: str, unset: str) -> int | None:
    if text.strip().lower() in (unset, "none", "off"):
        return None
    age = seconds(text, name) or 0
    if age < 1 or text.strip()[-1].isdigit():  # a bare 30 is more likely days than seconds
        raise GeoblobError(
            "invalid_setting", f"{name} needs its unit, as in 30d, and is at least 1s; or give `{unset}`."
        )
    return round(age)


def _retention(text: str) -> dict[str, Any] | None:
    mode, _, age = text.strip().lower().partition(":")
    if mode in ("off", "none"):
        return None
    if mode not in set(LockMode) or not age:
        raise GeoblobError("invalid_setting", "--retention must look like governance:30d or compliance:90d, or be off.")
    return {"mode": mode, "seconds": _age(age, "--retention", "off")}


def _find(client: Client, name: str) -> BlobType | None:
    return next((type for type in client.types() if type.name == canonical_type(name)), None)


def _change(name: str, **changes: Any) -> BlobType:
    """Change the switch or the expiry with a PUT, which a primary of 0.1.0 takes too."""
    with connect() as client:
        if type := _find(client, name):
            return client.put_type(**type.model_dump(include={"name", "replication_enabled", "expire_after"}) | changes)
    raise GeoblobError("unknown_type", f"There is no type {name!r}; see `geoblob types`.")


def _print_type(type: BlobType, json: bool) -> None:
    expiry = f" Its blobs expire {_expiry(type)}." if _expiries(type) else ""
    waiting = f" A write waits for {_copies(type)}." if type.wait_for_copies else ""
    versions = f" Versions are {_versions(type)}." if type.versioning else ""
    locks = f" Each new blob is locked: {_retention_of(type)}." if type.retention else ""
    locks += " Object Lock is on." if type.object_lock and not type.retention else ""
    public = " Anyone may read its live blobs." if type.public else ""
    print_result(
        type, json, f"Replication of {type.name} is {_switch(type)}.{expiry}{waiting}{versions}{locks}{public}"
    )


def _row(type: BlobType) -> tuple[str, ...]:
    copies = _copies(type) if type.wait_for_copies else ""
    return type.name, _switch(type), _expiry(type), copies, _versions(type), _locks(type), "public" * type.public


def _versions(type: BlobType) -> str:
    kept = f"kept for {exact_duration(type.keep_versions) if type.keep_versions else 'good'}" if type.versioning else ""
    by_rules = [
        f"kept for {exact_duration(rule.keep_versions)} {_reach(rule)}"
        for rule in type.expiry_rules
        if rule.keep_versions
    ]
    return "; ".join(filter(None, [kept, *by_rules]))


def _locks(type: BlobType) -> str:
    return ", ".join(filter(None, ["Object Lock" * type.object_lock, _retention_of(type)]))


def _retention_of(type: BlobType) -> str:
    return f"{type.retention.mode} for {exact_duration(type.retention.seconds)}" if type.retention else ""


def _copies(type: BlobType) -> str:
    return f"{type.wait_for_copies} verified {'copy' if type.wait_for_copies == 1 else 'copies'}"


def _switch(type: BlobType) -> str:
    return "on" if type.replication_enabled else "off"


def _expiry(type: BlobType) -> str:
    return "; ".join(_expiries(type)) or "never"


def _expiries(type: BlobType) -> list[str]:
    found = [f"after {exact_duration(type.expire_after)}"] if type.expire_after else []
    for rule in type.expiry_rules:
        if rule.expire_after:
            found.append(f"after {exact_duration(rule.expire_after)} {_reach(rule)}")
        if rule.expire_at:
            found.append(f"from {format_time(rule.expire_at)} {_reach(rule)}")
    return found


def _reach(rule: ExpiryRule) -> str:
    under = f" for {rule.prefix}*" if rule.prefix else ""
    return f"(S3 rule{under}{', by tags or size' * rule.is_filtered})"
