"""types."""

from typing import Annotated, Any

import typer

from geoblob.cli.connection import SiteCommands, connect
from geoblob.cli.options import Json, Name, seconds
from geoblob.cli.output import print_list, print_result
from geoblob.client import Client
from shared.units import exact_duration
from shared.wire.admin import BlobType
from shared.wire.errors import GeoblobError
from shared.wire.keys import canonical_type

types = SiteCommands(name="types", help="List and manage the types of blob.")
app = typer.Typer()
app.add_typer(types, rich_help_panel="Administration")


@types.listing
def list_types(json: Json = False) -> None:
    """List the types."""
    with connect() as client:
        print_list(client.types(), json, ("type", "replication", "expires", "waits for"), _row)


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
    age = None if after.strip().lower() in ("never", "none", "off") else seconds(after, "AGE")
    if age is not None and (age < 1 or after.strip()[-1].isdigit()):  # a bare 30 is more likely days than seconds
        raise GeoblobError("invalid_setting", "AGE needs its unit, as in 30d, and is at least 1s; or give `never`.")
    _print_type(_change(name, expire_after=age and round(age)), json)


@types.command("set")
def set_type(
    name: Name,
    wait_for_copies: Annotated[
        int, typer.Option(metavar="N", min=0, help="Acknowledge a write once this many secondaries have verified it.")
    ],
    json: Json = False,
) -> None:
    """Change a type's settings."""
    with connect() as client:
        _print_type(client.change_type(name, wait_for_copies=wait_for_copies), json)


def _find(client: Client, name: str) -> BlobType | None:
    return next((type for type in client.types() if type.name == canonical_type(name)), None)


def _change(name: str, **changes: Any) -> BlobType:
    """Change the switch or the expiry with a PUT, which a primary of 0.1.0 takes too."""
    with connect() as client:
        if type := _find(client, name):
            return client.put_type(**type.model_dump(include={"name", "replication_enabled", "expire_after"}) | changes)
    raise GeoblobError("unknown_type", f"There is no type {name!r}; see `geoblob types`.")


def _print_type(type: BlobType, json: bool) -> None:
    expiry = f" Its blobs expire {_expiry(type)}." if type.expire_after else ""
    waiting = f" A write waits for {_copies(type)}." if type.wait_for_copies else ""
    print_result(type, json, f"Replication of {type.name} is {_switch(type)}.{expiry}{waiting}")


def _row(type: BlobType) -> tuple[str, ...]:
    return type.name, _switch(type), _expiry(type), _copies(type) if type.wait_for_copies else ""


def _copies(type: BlobType) -> str:
    return f"{type.wait_for_copies} verified {'copy' if type.wait_for_copies == 1 else 'copies'}"


def _switch(type: BlobType) -> str:
    return "on" if type.replication_enabled else "off"


def _expiry(type: BlobType) -> str:
    return f"after {exact_duration(type.expire_after)}" if type.expire_after else "never"
