"""versions and lock."""

import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain
from typing import Annotated
from uuid import UUID

import typer

from geoblob.cli.connection import SiteCommands, connect
from geoblob.cli.options import Bypass, Json, Place, Recursive, blobs_named, moment, split_place
from geoblob.cli.output import format_time, print_blobs, print_json, say, warn
from geoblob.client import Client
from geoblob.client.api import LockChanges
from shared.units import count_of
from shared.wire.errors import GeoblobError, printable
from shared.wire.locks import LockMode
from shared.wire.versions import Version

app = SiteCommands(rich_help_panel="Blobs")


@app.command()
def versions(
    place: Place,
    read: Annotated[UUID | None, typer.Option(metavar="ID", help="Write this version to standard output.")] = None,
    json: Json = False,
) -> None:
    """List each key's history, newest first, with what is in the trash: who wrote and deleted each, and its lock."""
    type, rest = split_place(place)
    if read and (not rest or sys.stdout.isatty()):
        raise GeoblobError("invalid_setting", "--read needs the blob's TYPE/KEY, and its output sent to a file.")
    with connect() as client:
        if read:
            sys.stdout.buffer.writelines(_content(client, type, rest, read))
            return
        found = client.versions(type, rest, trash=True)
        if not (first := next(found, None)) and rest:
            raise GeoblobError("not_found", f"There is no blob or version under {place}.")
        print_blobs(chain([first] if first else [], found), _details, json)


def _content(client: Client, type: str, key: str, id: UUID) -> Iterator[bytes]:
    try:
        yield from client.stream(type, key, version=id)
    except GeoblobError as error:
        if error.code != "not_found":
            raise
        yield from client.stream_from_trash(type, id)


def _details(version: Version) -> str:
    notes = [f"{format_time(version.live_since)} by {version.created_by}"]
    if version.deleted_at:
        fate = "replaced" if version.replaced else "deleted"
        notes.append(f"{fate} {format_time(version.deleted_at)} by {version.deleted_by}")
    if version.retains_at(datetime.now(UTC)):
        notes.append(f"{version.lock_mode} lock until {format_time(version.retain_until)}")
    if version.legal_hold:
        notes.append("legal hold")
    return f"{version.id}  {version.state:<7}  {printable(', '.join(notes)):<30}"


@app.command()
def lock(
    name: Annotated[str, typer.Argument(metavar="TYPE/KEY")],
    recursive: Recursive = False,
    until: Annotated[
        str | None, typer.Option("--until", "--for", metavar="TIME", help="A time, or a duration from now like 90d.")
    ] = None,
    mode: Annotated[
        LockMode | None,
        typer.Option(
            case_sensitive=False, help="Default: governance, which an admin can lift. Nobody lifts the other."
        ),
    ] = None,
    lift: Annotated[bool, typer.Option("--lift", help="As an admin, remove a governance lock.")] = False,
    legal_hold: Annotated[bool | None, typer.Option(help="Keep it until an admin lifts the hold.")] = None,
    version: Annotated[UUID | None, typer.Option(metavar="ID", help="This version, and not the live blob.")] = None,
    all_versions: Annotated[bool, typer.Option("--all-versions", help="Not only the live blobs.")] = False,
    bypass_governance: Bypass = False,
    json: Json = False,
) -> None:
    """Keep a blob, or all under a prefix, from being removed at any site. `geoblob versions` shows the locks."""
    if (mode and not until) or (lift and until) or not (until or lift or legal_hold is not None):
        raise GeoblobError("invalid_setting", "Give --until and perhaps --mode, or --lift, or --[no-]legal-hold.")
    changes: LockChanges = {"bypass_governance": bypass_governance or lift}
    if until or lift:
        changes |= {
            "mode": None if lift else mode or LockMode.GOVERNANCE,
            "until": moment(until, "--until", ahead=True),
        }
    if legal_hold is not None:
        changes["legal_hold"] = legal_hold
    (type, _), (_, key, prefix) = split_place(name), blobs_named(name, recursive)
    with connect() as client:
        result = client.lock(type, key=key, prefix=prefix, version=version, all_versions=all_versions, **changes)
    if not (result.count or result.refused_count):
        raise GeoblobError("not_found", f"There is no blob under {name}.")
    if json:
        print_json(result)
    else:
        for refused in result.refused:
            warn(f"{type}/{refused}: That would weaken its lock.", "Not changed: ")
        say(f"Set the lock of {count_of(result.count, 'blob')}.")
    raise typer.Exit(1 if result.refused_count else 0)
