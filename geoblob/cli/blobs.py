"""rm and link."""

import math
from typing import Annotated
from uuid import UUID

import typer

from geoblob.cli.connection import SiteCommands, connect
from geoblob.cli.options import Bypass, DryRun, Json, Key, Recursive, blobs_named, seconds, split_place
from geoblob.cli.output import print_result, warn
from geoblob.client import Client
from geoblob.client.api import is_unknown_route
from shared.units import count_of, format_size
from shared.wire.blobs import Affected
from shared.wire.copying import DeletePreview
from shared.wire.errors import GeoblobError

app = SiteCommands(rich_help_panel="Blobs")


@app.command()
def rm(
    name: Key,
    recursive: Recursive = False,
    version: Annotated[UUID | None, typer.Option(metavar="ID", help="Move this version to the trash.")] = None,
    bypass_governance: Bypass = False,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Move a blob, or all under a prefix, to the trash. With versioning, or a lock, they stay as versions."""
    (type, rest), (_, key, prefix) = split_place(name), blobs_named(name, recursive)
    if (version and not key) or (bypass_governance and not version):
        raise GeoblobError("invalid_setting", "--version needs one key, and --bypass-governance needs --version.")
    with connect() as client:
        if dry_run:
            preview = client.preview_delete(
                type, key=key, prefix=prefix, version=version, bypass_governance=bypass_governance
            )
            _require_some(client, name, preview.count)
            return _print_preview(preview, type, "version" if version else "blob", json)
        if version and key:
            client.delete(type, key, version=version, bypass_governance=bypass_governance)
            return print_result(Affected(count=1), json, "Moved 1 version to the trash.")
        count = client.delete_keys(type, [key]) if key else client.delete_prefix(type, rest)
        _require_some(client, name, count)
        versions_stay = _has_versions(client, type, rest, exact=bool(key))
    blobs = count_of(count, "blob")
    done = f"Deleted {blobs}. The versions stay." if versions_stay else f"Moved {blobs} to the trash."
    return print_result(Affected(count=count), json, done)


def _has_versions(client: Client, type: str, name: str, *, exact: bool) -> bool:
    """Whether the name has versions. The type does not tell, since versions and locks outlast its versioning."""
    try:
        return any(each.state == "version" for each in client.versions(type, name, exact=exact))
    except GeoblobError as error:
        if is_unknown_route(error):  # 0.1.0 has no versions
            return False
        raise


def _require_some(client: Client, name: str, count: int) -> None:
    if not count:
        hint = " To delete what is under it, add --recursive." if next(client.blobs(*split_place(name)), None) else ""
        raise GeoblobError("not_found", f"There is no blob {name}.{hint}")


def _print_preview(preview: DeletePreview, type: str, noun: str, as_json: bool) -> None:
    lines = [f"delete  {type}/{key}" for key in preview.keys]
    if preview.count > len(preview.keys):
        lines.append(f"delete  and {preview.count - len(preview.keys):,} more")
    summary = f"Would delete {count_of(preview.count, noun)} ({format_size(preview.bytes)})."
    print_result(preview, as_json, *lines, summary)


@app.command()
def link(
    name: Key,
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
