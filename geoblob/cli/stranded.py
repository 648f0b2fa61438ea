"""stranded."""

import shlex

import typer

from geoblob.cli.connection import SiteCommands, connect
from geoblob.cli.options import (
    Everything,
    Json,
    Names,
    Places,
    Recursive,
    blobs_named,
    split_place_if_given,
)
from geoblob.cli.output import format_time, print_blobs, print_json, print_result, say
from shared.units import count_of
from shared.wire.blobs import Affected
from shared.wire.errors import GeoblobError
from shared.wire.lfs import LOCKS, LOCKS_FOLDER
from shared.wire.recovery import Returned

stranded = SiteCommands(name="stranded", help="List, return or discard the copies that the primary does not know.")
app = typer.Typer()
app.add_typer(stranded, rich_help_panel="Health")


def _require_some(name: str | None, count: int) -> None:
    if name and not count:
        raise GeoblobError("not_found", f"Nothing is stranded as {name}; see `geoblob stranded`.")


@stranded.listing
def list_stranded(place: Places = None, json: Json = False) -> None:
    """List them: size, time of upload, id and name."""
    type, prefix = split_place_if_given(place)
    with connect(secondary=True) as client:
        print_blobs(client.stranded(type, prefix), lambda blob: f"{format_time(blob.created_at)}  {blob.id}", json)


@stranded.command("return")
def return_stranded(name: Names = None, recursive: Recursive = False, json: Json = False) -> None:
    """Upload them to the primary. One whose key has been taken since becomes a version, or goes to the trash."""
    type, key, prefix = blobs_named(name, recursive)
    with connect(secondary=True) as client:
        result = client.return_stranded(type, key=key, prefix=prefix)
    _require_some(name, result.taken_count + result.failed_count)
    if json:
        print_json(result)
    else:
        say(f"Returned {count_of(result.taken_count, 'blob')}.")
        if result.version_count:
            say(f"{result.version_count:,} of them as versions; see `geoblob versions`.")
        if result.trashed_count:
            say(f"{result.trashed_count:,} went to the trash.")
        _print_conflicts(result)
        for added in result.added_types:
            say(f"The primary has made the type {added} again. Check its settings with `geoblob types`.", "yellow")
        if result.failed_count:
            say(f"{result.failed_count:,} could not be returned, because the copy here is bad.", "red")
    raise typer.Exit(1 if result.failed_count else 0)


def _print_conflicts(result: Returned) -> None:
    conflicts = [*result.displaced, *result.trashed]
    if locks := [blob for blob in conflicts if blob.type == LOCKS]:
        say("These Git LFS locks no longer hold, since their files have been locked again. Tell their owners:")
        for lock in locks:
            repository = lock.key.rpartition(f"/{LOCKS_FOLDER}/")[0]
            say(f"  {lock.metadata.get('path', lock.key)} in {repository}, of {lock.created_by}")
    others = [blob for blob in conflicts if blob.type != LOCKS]
    different = [blob for blob in others if blob.id not in result.same_bytes]
    if same := len(others) - len(different):
        say(f"For {count_of(same, 'blob')}, the key has the same bytes already.")
    if different:
        say("These were live, but their key is taken. To put one in its place:")
        for blob in different:
            say(f"  geoblob restore {shlex.quote(f'{blob.type}/{blob.key}')} --id {blob.id} --replace")


@stranded.command()
def discard(name: Names = None, recursive: Recursive = False, all: Everything = False, json: Json = False) -> None:
    """Move them to the secondary's trash, from where its retention removes them."""
    if bool(name) == all:
        raise GeoblobError("invalid_setting", "Give a name, or --all to discard every stranded blob.")
    type, key, prefix = blobs_named(name, recursive)
    with connect(secondary=True) as client:
        count = client.discard_stranded(type, key=key, prefix=prefix)
    _require_some(name, count)
    print_result(Affected(count=count), json, f"Moved {count_of(count, 'blob')} to the secondary's trash.")
