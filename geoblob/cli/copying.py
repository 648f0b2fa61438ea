"""push and pull."""

import sys
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, NoReturn

import typer

from geoblob.cli.connection import SiteCommands, connect
from geoblob.cli.options import (
    Archive,
    AsOf,
    DryRun,
    Exclude,
    Json,
    Place,
    Timeout,
    moment,
    seconds,
    split_place,
    wait_limit,
)
from geoblob.cli.output import format_time, print_json, say, warn
from geoblob.cli.progress import transfer_bar
from geoblob.cli.transfer_report import print_report
from geoblob.client import WALK_EVERY, is_bucket
from geoblob.client.pull import PullReport
from geoblob.client.push import PushReport
from geoblob.client.transfer import MirrorReport, Progress
from geoblob.host.children import interrupt_on_termination
from shared.wire.errors import GeoblobError
from shared.wire.keys import check_key
from shared.wire.status import SecondaryStatus

app = SiteCommands(rich_help_panel="Blobs")

MaxDelete = Annotated[int | None, typer.Option(metavar="N", min=0, help="Delete none if more would go.")]


@app.command()
def push(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A file, a folder, `s3://BUCKET/PREFIX`, or `-`.")],
    place: Place,
    archive: Archive = False,
    exclude: Exclude = None,
    checksum: Annotated[
        bool, typer.Option("--checksum", "-c", help="Read every file, and compare by SHA-256.")
    ] = False,
    delete: Annotated[bool, typer.Option("--delete", help="Delete the blobs that have no file, as rm does.")] = False,
    max_delete: MaxDelete = None,
    dry_run: DryRun = False,
    wait: Annotated[int, typer.Option(metavar="N", min=0, help="Return once N secondaries have verified all.")] = 0,
    timeout: Timeout = None,
    watch: Annotated[bool, typer.Option("--watch", help="Go on, and push each change as it happens.")] = False,
    walk_every: Annotated[
        str | None, typer.Option(metavar="DURATION", help="How often --watch also walks the folder. Default: 10m.")
    ] = None,
    json: Json = False,
) -> None:
    """Upload a file, a folder's contents or a bucket. Files whose size and time are unchanged are skipped."""
    (type, prefix), limit = split_place(place), wait_limit(timeout, wait)
    mirroring = _mirroring(path, archive, exclude, checksum, delete, max_delete, dry_run)
    if walk_every and not watch:
        raise GeoblobError("invalid_setting", "--walk-every goes with --watch.")
    if watch:
        if mirroring.pop("dry_run") or wait or path == "-" or is_bucket(path):
            raise GeoblobError("invalid_setting", "--watch needs a folder, and takes neither --dry-run nor --wait.")
        _watch(path, type, prefix, json, walk_every=seconds(walk_every, "--walk-every") or WALK_EVERY, **mirroring)
    show = print_json if json else partial(_print_push, type=type, dry_run=dry_run)
    try:
        with connect() as client, transfer_bar("Pushing") as progress:
            common: dict[str, Any] = {"progress": progress, "wait": wait, "timeout": limit}
            if path == "-":
                report = client.push_stream(sys.stdin.buffer, type, _one_key(place), **common)
            else:
                report = client.push(path, type, prefix, **common, **mirroring)
    except GeoblobError as error:
        if isinstance(error.extra.get("report"), PushReport):  # only the wait has failed
            show(error.extra["report"])
        raise
    show(report)
    raise typer.Exit(1 if report.failures or report.delete_refused else 0)


@app.command()
def pull(
    place: Place,
    path: Annotated[
        str, typer.Argument(metavar="PATH", help="A folder or `s3://BUCKET/PREFIX`; for one blob also a file, or `-`.")
    ],
    archive: Archive = False,
    exclude: Exclude = None,
    checksum: Annotated[
        bool, typer.Option("--checksum", "-c", help="Read a bucket's objects to compare them. Files always are.")
    ] = False,
    local: Annotated[bool, typer.Option("--local", help="Use only the site's own copies.")] = False,
    delete: Annotated[bool, typer.Option("--delete", help="Delete, for good, the files that have no blob.")] = False,
    max_delete: MaxDelete = None,
    dry_run: DryRun = False,
    as_of: AsOf = None,
    json: Json = False,
) -> None:
    """Download blobs, checking each by SHA-256. With --local and no --url, from this machine's secondary."""
    (type, prefix), then = split_place(place), moment(as_of, "--as-of")
    mirroring = _mirroring(path, archive, exclude, checksum, delete, max_delete, dry_run)
    if path == "-" and json:
        raise GeoblobError("invalid_setting", "With `-`, standard output is the blob's; leave out --json.")
    with connect(secondary=local) as client:
        if client.urls[1:] and isinstance(status := client.status(), SecondaryStatus):
            contact = format_time(status.last_contact_at)
            warn(f"No primary answers. This is what {status.name} had at its last contact, {contact}.", "Warning: ")
        if path == "-":
            client.pull_stream(type, _one_key(place), sys.stdout.buffer, local=local, as_of=then)
            return
        with transfer_bar("Pulling") as progress:
            report = client.pull(type, prefix, path, local=local, progress=progress, as_of=then, **mirroring)
    if json:
        print_json(report)
    else:
        _print_pull(report, type, dry_run)
    raise typer.Exit(1 if report.failures or report.delete_refused else 0)


def _watch(path: str, type: str, prefix: str, json: bool, **options: Any) -> NoReturn:
    """Push each change until a signal arrives, and then exit with 0."""

    class Warnings(Progress):
        def warning(self, text: str) -> None:
            warn(text, "Warning: ")

    interrupt_on_termination()
    with suppress(KeyboardInterrupt), connect() as client:
        for report in client.watch(path, type, prefix, progress=Warnings(), **options):
            if json:
                print(report.model_dump_json(), flush=True)
            else:
                _print_push(report, type, dry_run=False)
    raise typer.Exit


def _mirroring(
    path: str,
    archive: bool,
    exclude: list[str] | None,
    checksum: bool,
    delete: bool,
    max_delete: int | None,
    dry_run: bool,
) -> dict[str, Any]:
    flags = {"archive": archive, "exclude": exclude or (), "checksum": checksum, "delete": delete, "dry_run": dry_run}
    if path == "-" and any(flags.values()):
        raise GeoblobError("invalid_setting", "-a, --exclude, --checksum, --delete and --dry-run need files, not `-`.")
    if max_delete is not None and not delete:
        raise GeoblobError("invalid_setting", "--max-delete goes with --delete.")
    return flags | {"max_delete": max_delete}


def _one_key(place: str) -> str:
    if not (key := split_place(place)[1]) or key.endswith("/"):
        raise GeoblobError("invalid_setting", f"`-` stands for one blob, so give its whole name: {place} has no key.")
    return check_key(key)


def _print_push(report: PushReport, type: str, dry_run: bool) -> None:
    for action, keys in (("upload", report.would_upload), ("delete", report.would_delete)):
        for key in keys:
            say(f"{action}  {type}/{key}")
    _print_outcome(report, *(("Would push", "to delete") if dry_run else ("Pushed", "deleted")))


def _print_pull(report: PullReport, type: str, dry_run: bool) -> None:
    for key in report.would_download:
        say(f"download  {type}/{key}")
    for path in report.would_delete:
        say(f"delete    {path}")
    _print_outcome(report, *(("Would pull", "to delete") if dry_run else ("Pulled", "deleted")))


def _print_outcome(report: MirrorReport, verb: str, deleted: str) -> None:
    print_report(report, verb, *([f"{report.deleted:,} {deleted}"] if report.deleted else []))
    if report.delete_refused:
        warn(report.delete_refused, "Nothing deleted: ")
