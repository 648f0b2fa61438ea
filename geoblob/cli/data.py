"""adopt, export and backup. They import the services late, so that other commands start quickly."""

import re
from pathlib import Path
from typing import Annotated

import typer

from geoblob.cli.location import LocatedCommand, settings_in
from geoblob.cli.options import Archive, Exclude, Json, Place, Places, split_place
from geoblob.cli.output import format_time, print_json, print_list, print_result, say, warn
from geoblob.cli.progress import transfer_bar
from geoblob.cli.transfer_report import finish
from geoblob.client import is_bucket
from geoblob.host.children import interrupt_on_termination
from shared.environment import named_path
from shared.units import count_of, format_size
from shared.wire.errors import GeoblobError
from shared.wire.status import Role

app = typer.Typer(rich_help_panel="Running a site")
backup = typer.Typer(name="backup", help="Save, list or restore backups of a site's database.", no_args_is_help=True)
app.add_typer(backup, rich_help_panel="Running a site")

Folder = Annotated[str, typer.Argument(metavar="FOLDER")]
File = Annotated[str, typer.Argument(metavar="FILE")]


@app.command(cls=LocatedCommand)
def adopt(
    context: typer.Context,
    folder: Folder,
    place: Place,
    link: Annotated[bool, typer.Option("--link", help="Hard-link the files. Never edit one in place then.")] = False,
    move: Annotated[
        bool, typer.Option("--move", help="Remove each file once the site has it. Stop its writers.")
    ] = False,
    archive: Archive = False,
    exclude: Exclude = None,
    json: Json = False,
) -> None:
    """Take in files that are on this machine: as new blobs on a primary, in place of downloads on a secondary."""
    from geoblob.offline.adopt import adopt
    from shared.intake import Way

    if link and move:
        raise GeoblobError("invalid_setting", "Give --link or --move, not both.")
    way = Way.LINK if link else Way.MOVE if move else Way.COPY
    interrupt_on_termination()
    with transfer_bar("Adopting") as progress:
        settings, source = settings_in(context), Path(named_path(folder))
        report = adopt(settings, source, *split_place(place), way, progress, archive, exclude or ())
    if report.unmatched and not report.copied + report.unchanged:
        warn(f"No file matches a blob. Is {place} where the primary has this folder?", "Warning: ")
    finish(report, "Adopted", json, *([f"{report.unmatched:,} wrong or unknown here"] if report.unmatched else []))


@app.command(cls=LocatedCommand)
def export(
    context: typer.Context, folder: Folder, place: Places = None, archive: Archive = False, json: Json = False
) -> None:
    """Write the live blobs out as FOLDER/TYPE/KEY, with a manifest for `sha256sum -c`. No service need run."""
    from geoblob.offline.export import export

    interrupt_on_termination()
    with transfer_bar("Exporting") as progress:
        which = split_place(place) if place else None
        report = export(settings_in(context), Path(named_path(folder)), which, progress, archive)
    if report.excluded:
        detail = "which this site excludes by a filter or a type's switch. For all, export at the primary."
        warn(f"{count_of(report.excluded, 'blob')}, {detail}", "Not exported: ")
    excluded = [f"{report.excluded:,} excluded here"] if report.excluded else []
    finish(report, "Exported", json, *excluded, is_whole=not excluded)


@backup.command(cls=LocatedCommand)
def create(context: typer.Context, file: File, json: Json = False) -> None:
    """Save the database, as of one moment, while the site runs or not. The blobs' bytes are not in it."""
    from geoblob.offline.backup import create

    interrupt_on_termination()
    saved = create(settings_in(context), _a_file(file))
    print_result(
        saved, json, f"Saved the database of {saved.name}, which knows {count_of(saved.blob_count, 'blob')}, in {file}."
    )


@backup.command("list", cls=LocatedCommand)
def list_backups(
    context: typer.Context,
    backup_to: Annotated[
        str | None, typer.Argument(metavar="[PLACE]", help="A folder or s3://BUCKET/PREFIX. Default: the site's own.")
    ] = None,
    json: Json = False,
) -> None:
    """List the backups at a place. Those of a schedule sort by site, and then by time."""
    from geoblob.offline.backup import listed

    print_list(listed(settings_in(context)), json, ("file", "size"), lambda it: (it.file, format_size(it.size)))


@backup.command(cls=LocatedCommand)
def restore(
    context: typer.Context,
    file: Annotated[str, typer.Argument(metavar="FILE", help="A file, or s3://BUCKET/PREFIX/FILE.")],
    force: Annotated[bool, typer.Option("--force", help="Replace a database that holds a site.")] = False,
    json: Json = False,
) -> None:
    """Load a backup into the database of a site that is stopped. The store stays as it is."""
    from geoblob.offline.backup import restore

    interrupt_on_termination()
    saved = restore(settings_in(context), _an_object(file) or _a_file(file), force=force)
    if json:
        print_json(saved)
        return
    say(f"Restored {saved.name} as of {format_time(saved.created_at)}, with {count_of(saved.blob_count, 'blob')}.")
    no_primary = "If no primary is left, run `geoblob promote --force` at the freshest site, and `follow` it."
    if saved.role != Role.PRIMARY:
        say(f"It was a secondary then, at epoch {saved.epoch}. Start the site, and it catches up with its primary.")
        say(f"If another site has taken over since, `geoblob follow` that. {no_primary}")
        return
    say(f"It was the primary then, of epoch {saved.epoch}.")
    say("Start the site. To get later blobs back, then run `geoblob stranded return` at each secondary.")
    say(f"After a later failover it is fenced, and must `geoblob follow` the current primary. {no_primary}")
    say("Changes of types, tokens and sites since then are undone: revoked tokens work again. Repeat those.", "yellow")
    if saved.public_types:
        say(f"Anyone may read the blobs of {', '.join(saved.public_types)}, also those that are returned.", "yellow")
    if saved.expiring_types:
        say(f"Blobs of {', '.join(saved.expiring_types)} expire, from 7 days on. Check that with `geoblob types`.")


def _an_object(name: str) -> str | None:
    if not is_bucket(name):
        return None
    if not re.fullmatch(r"[^/]+(/[^/]+)+", path := name[len("s3://") :]):
        raise GeoblobError("invalid_setting", f"FILE must name one backup, unlike {name}. See `geoblob backup list`.")
    return f"s3://{path}"


def _a_file(name: str) -> Path:
    if name == "-" or name.endswith("/") or ((path := Path(named_path(name))).exists() and not path.is_file()):
        raise GeoblobError("invalid_setting", f"A backup is a regular file, so FILE must name a file, unlike {name}.")
    return path.resolve()
