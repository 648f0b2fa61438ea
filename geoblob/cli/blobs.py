"""ls and rm."""

from typing import Annotated

import typer

from geoblob.cli.connection import SiteCommands, connect
from geoblob.cli.options import Json, Places, Recursive, blobs_named, places_in, split_place
from geoblob.cli.output import format_time, print_blobs, print_result
from shared.units import count_of
from shared.wire.blobs import Affected
from shared.wire.errors import GeoblobError

app = SiteCommands(rich_help_panel="Blobs")


@app.command()
def ls(place: Places = None, json: Json = False) -> None:
    """List blobs: size, time of upload, start of the SHA-256, and name."""
    with connect() as client:
        blobs = (blob for type, prefix in places_in(client, place) for blob in client.blobs(type, prefix))
        print_blobs(blobs, lambda blob: f"{format_time(blob.created_at)}  {blob.sha256[:12]}", json)


@app.command()
def rm(
    name: Annotated[str, typer.Argument(metavar="TYPE/KEY")], recursive: Recursive = False, json: Json = False
) -> None:
    """Move a blob, or all under a prefix, to the trash."""
    type, rest = split_place(name)
    key = blobs_named(name, recursive).key
    with connect() as client:
        count = client.delete_keys(type, [key]) if key else client.delete_prefix(type, rest)
        if not count:
            hint = " To delete what is under it, add --recursive." if next(client.blobs(type, rest), None) else ""
            raise GeoblobError("not_found", f"There is no blob {name}.{hint}")
    print_result(Affected(count=count), json, f"Moved {count_of(count, 'blob')} to the trash.")
