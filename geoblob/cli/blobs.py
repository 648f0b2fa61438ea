"""ls, rm and link."""

import math
from typing import Annotated
from uuid import UUID

import typer

from geoblob.cli.connection import SiteCommands, connect
from geoblob.cli.options import (
    AsOf,
    Bypass,
    Json,
    Places,
    Recursive,
    blobs_named,
    moment,
    places_in,
    seconds,
    split_place,
)
from geoblob.cli.output import format_time, print_blobs, print_result, warn
from shared.units import count_of
from shared.wire.blobs import Affected, Blob
from shared.wire.errors import GeoblobError
from shared.wire.keys import canonical_type
from shared.wire.versions import PastBlob

app = SiteCommands(rich_help_panel="Blobs")


@app.command()
def ls(place: Places = None, as_of: AsOf = None, json: Json = False) -> None:
    """List blobs: size, time of upload, start of the SHA-256, and name."""
    then = moment(as_of, "--as-of")
    with connect() as client:
        listings = (client.blobs(type, prefix, as_of=then) for type, prefix in places_in(client, place))
        print_blobs((blob for listing in listings for blob in listing), _details, json)


def _details(blob: Blob) -> str:
    is_missing = isinstance(blob, PastBlob) and blob.missing
    return f"{format_time(blob.created_at)}  {'(missing)' if is_missing else blob.sha256[:12]:<12}"


@app.command()
def rm(
    name: Annotated[str, typer.Argument(metavar="TYPE/KEY")],
    recursive: Recursive = False,
    version: Annotated[UUID | None, typer.Option(metavar="ID", help="Move this version to the trash.")] = None,
    bypass_governance: Bypass = False,
    json: Json = False,
) -> None:
    """Move a blob, or all under a prefix, to the trash. With versioning they stay as versions."""
    type, rest = split_place(name)
    key = blobs_named(name, recursive).key
    if (version and not key) or (bypass_governance and not version):
        raise GeoblobError("invalid_setting", "--version needs one key, and --bypass-governance needs --version.")
    with connect() as client:
        if version and key:
            client.delete(type, key, version=version, bypass_governance=bypass_governance)
            return print_result(Affected(count=1), json, "Moved 1 version to the trash.")
        is_versioned = any(each.name == canonical_type(type) and each.versioning for each in client.types())
        count = client.delete_keys(type, [key]) if key else client.delete_prefix(type, rest)
        if not count:
            hint = " To delete what is under it, add --recursive." if next(client.blobs(type, rest), None) else ""
            raise GeoblobError("not_found", f"There is no blob {name}.{hint}")
    blobs = count_of(count, "blob")
    done = f"Deleted {blobs}. The versions stay." if is_versioned else f"Moved {blobs} to the trash."
    return print_result(Affected(count=count), json, done)


@app.command()
def link(
    name: Annotated[str, typer.Argument(metavar="TYPE/KEY")],
    method: Annotated[str, typer.Option(metavar="GET|PUT", help="PUT makes a link for uploading.")] = "GET",
    expires_in: Annotated[str, typer.Option("--expires-in", "--expires", metavar="DURATION")] = "1h",
    json: Json = False,
) -> None:
    """Print a link that needs no token. It works at every site, until it expires or your token does."""
    (type, key), lifetime = split_place(name), seconds(expires_in, "--expires-in") or 0
    if not key or key.endswith("/"):
        raise GeoblobError("invalid_setting", f"A link is for one blob, and {name} is not TYPE/KEY.")
    with connect() as client:
        made = client.link(type, key, method=method, expires_in=math.ceil(lifetime))
        if method.upper() == "GET" and not ((first := next(client.blobs(type, key), None)) and first.key == key):
            warn(f"There is no blob {name} now.", "Warning: ")
    print_result(made, json, made.url)
