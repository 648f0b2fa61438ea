"""cp and mv."""

from collections.abc import Callable
from typing import Annotated

import typer

from geoblob.cli.connection import SiteCommands, connect
from geoblob.cli.options import DryRun, Json, Recursive, Timeout, blob_argument, blobs_named, seconds, split_place
from geoblob.cli.output import print_json, say, warn
from shared.units import count_of, format_size
from shared.wire.blobs import LONGEST_WAIT, WAIT_TIMEOUT
from shared.wire.copying import Copied
from shared.wire.errors import GeoblobError

app = SiteCommands(rich_help_panel="Blobs")

Source = Annotated[str, blob_argument("TYPE/KEY", "With --recursive, a type or a prefix.")]
Target = Annotated[str, blob_argument("TYPE[/NEW]", "The new key or prefix. With a last slash, a blob keeps its name.")]
NoOverwrite = Annotated[bool, typer.Option("--no-overwrite", help="Leave a blob out if its new key is taken.")]
Wait = Annotated[int, typer.Option(metavar="N", min=0, help="Wait until this many secondaries have verified a copy.")]


def _command(*, move: bool) -> Callable[..., None]:
    def command(
        source: Source,
        target: Target,
        recursive: Recursive = False,
        no_overwrite: NoOverwrite = False,
        dry_run: DryRun = False,
        wait: Wait = 0,
        timeout: Timeout = None,
        json: Json = False,
    ) -> None:
        (type, rest), (_, key, prefix) = split_place(source), blobs_named(source, recursive)
        to_type, to = split_place(target)
        limit = seconds(timeout, "--timeout")
        with connect() as client:
            try:
                result = (client.move if move else client.copy)(
                    type,
                    key=key,
                    prefix=prefix,
                    to=to,
                    to_type=to_type,
                    overwrite=not no_overwrite,
                    dry_run=dry_run,
                    wait=wait,
                    timeout=WAIT_TIMEOUT if limit is None else min(limit, LONGEST_WAIT),
                )
            except GeoblobError as error:
                if key and error.code == "not_found" and next(client.blobs(type, rest), None):
                    error.detail += " For all that is under it, add --recursive."
                raise
        if json:
            print_json(result)
        else:
            _print(result, type, to_type, move=move, dry_run=dry_run)
        raise typer.Exit(1 if result.failed_count else 0)

    return command


app.command("cp", help="Copy a blob, or all under a prefix, within the site. No bytes travel.")(_command(move=False))
app.command("mv", help="Rename a blob, or all under a prefix. Each is deleted only once its copy is stored.")(
    _command(move=True)
)


def _print(result: Copied, type: str, to_type: str, *, move: bool, dry_run: bool) -> None:
    verb, done = ("move", "moved") if move else ("copy", "copied")
    if dry_run:
        for blob in result.blobs:
            say(f"{verb}  {type}/{blob.key} -> {to_type}/{blob.to}")
        if result.count > len(result.blobs):
            say(f"{verb}  and {result.count - len(result.blobs):,} more")
    for failure in result.failures:
        warn(f"{type}/{failure.key}: {failure.detail}", f"Not {done}: ")
    if result.failed_count > len(result.failures):
        warn(f"{result.failed_count - len(result.failures):,} more.", f"Not {done}: ")
    what = f"{count_of(result.count, 'blob')} ({format_size(result.bytes)})"
    where = f" to {to_type}/{result.blobs[0].to}" if result.count == 1 else ""
    replacing = f", replacing {result.replaced_count:,}" if result.replaced_count else ""
    say(f"{f'Would {verb}' if dry_run else done.capitalize()} {what}{where}{replacing}.")
