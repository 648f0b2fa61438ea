"""types."""

from typing import Annotated, Any

import typer

from geoblob.cli.connection import SiteCommands, connect
from geoblob.cli.options import Json, Name, seconds
from geoblob.cli.output import print_list, print_result
from shared.units import exact_duration
from shared.wire.admin import BlobType
from shared.wire.errors import GeoblobError

types = SiteCommands(name="types", help="List and manage the types of blob.")
app = typer.Typer()
app.add_typer(types, rich_help_panel="Administration")


@types.listing
def list_types(json: Json = False) -> None:
    """List the types."""
    with connect() as client:
        print_list(client.types(), json, ("type", "replication", "expires"), lambda t: (t.name, _switch(t), _expiry(t)))


@types.command("add")
def add_type(name: Name, json: Json = False) -> None:
    """Add a type. One that exists stays as it is."""
    with connect() as client:
        _print_type(next((type for type in client.types() if type.name == name), None) or client.put_type(name), json)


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


def _change(name: str, **changes: Any) -> BlobType:
    with connect() as client:
        for type in client.types():
            if type.name == name:
                return client.put_type(**type.model_dump() | changes)
    raise GeoblobError("unknown_type", f"There is no type {name!r}; see `geoblob types`.")


def _print_type(type: BlobType, json: bool) -> None:
    expiry = f" Its blobs expire {_expiry(type)}." if type.expire_after else ""
    print_result(type, json, f"Replication of {type.name} is {_switch(type)}.{expiry}")


def _switch(type: BlobType) -> str:
    return "on" if type.replication_enabled else "off"


def _expiry(type: BlobType) -> str:
    return f"after {exact_duration(type.expire_after)}" if type.expire_after else "never"
