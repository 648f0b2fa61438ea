"""trash and restore."""

import sys
from typing import Annotated
from uuid import UUID

import typer

from geoblob.cli.connection import SiteCommands, connect
from geoblob.cli.options import AsOf, DryRun, Json, Places, Recursive, blobs_named, moment, places_in, split_place
from geoblob.cli.output import format_time, print_blobs, print_json, say, warn
from geoblob.cli.rewind import rewind
from shared.units import count_of
from shared.wire.errors import GeoblobError
from shared.wire.recovery import TrashedBlob

app = SiteCommands(rich_help_panel="Blobs")

Since = Annotated[
    str | None,
    typer.Option("--since", "--deleted-since", metavar="TIME", help="Only if deleted since this time, or age like 2h."),
]


@app.command()
def trash(
    place: Places = None,
    since: Since = None,
    read: Annotated[UUID | None, typer.Option(metavar="ID", help="Write this blob's bytes to standard output.")] = None,
    json: Json = False,
) -> None:
    """List the deleted and replaced blobs that a site still has: size, time of deletion, id and name."""
    deleted_since = moment(since, "--since")
    if read and (not place or sys.stdout.isatty()):
        raise GeoblobError("invalid_setting", "--read needs the blob's TYPE, and its output sent to a file.")
    with connect() as client:
        if read and place:
            sys.stdout.buffer.writelines(client.stream_from_trash(split_place(place)[0], read))
            return
        listings = (client.trash(*found, deleted_since=deleted_since) for found in places_in(client, place))
        print_blobs((blob for listing in listings for blob in listing), _details, json)


def _details(blob: TrashedBlob) -> str:
    return f"{format_time(blob.fate_at)}  {blob.fate:<8}  {blob.id}"


@app.command()
def restore(
    name: Annotated[str, typer.Argument(metavar="TYPE/KEY")],
    recursive: Recursive = False,
    since: Since = None,
    id: Annotated[UUID | None, typer.Option(help="This version, from `geoblob versions`. TYPE alone will do.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Move a key's live blob to the trash.")] = False,
    as_of: AsOf = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Bring back the blob that was deleted last, for one key or all under a prefix.

    With --as-of, make them what they were then: earlier blobs come back, and later ones are deleted.
    """
    type, _ = split_place(name)
    if then := moment(as_of, "--as-of"):
        if since or id:
            raise GeoblobError("invalid_setting", "--as-of chooses the blobs, so leave out --since and --id.")
        return rewind(name, recursive, then, dry_run, json)
    if dry_run:
        raise GeoblobError("invalid_setting", "--dry-run goes with --as-of.")
    _, key, prefix = blobs_named(name, recursive or id is not None)
    with connect() as client:
        try:
            result = client.restore(
                type, key=key, prefix=prefix, id=id, deleted_since=moment(since, "--since"), replace=replace
            )
        except GeoblobError as error:
            if error.code == "not_found" and key and any(blob.key != key for blob in client.trash(type, key)):
                detail = f"The trash has no blob {name}. To restore what is under it, add --recursive."
                raise GeoblobError(error.code, detail) from None
            raise
    if json:
        print_json(result)
    else:
        for conflict in result.conflicts:
            warn(f"{type}/{conflict}: It has a live blob; --replace moves that to the trash.", "Not restored: ")
        say(f"Restored {count_of(result.count, 'blob')}.")
    raise typer.Exit(1 if result.conflict_count or not result.count else 0)
