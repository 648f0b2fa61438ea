"""audit and audits."""

from itertools import islice
from pathlib import Path
from typing import Annotated
from uuid import UUID

import typer
from rich.text import Text

from geoblob.cli.connection import SiteCommands, connect
from geoblob.cli.options import Json, Places, Timeout, seconds, split_place_if_given
from geoblob.cli.output import format_time, print_json, print_list, print_table, say
from geoblob.cli.progress import site_bars
from geoblob.client import Client
from shared.units import count_of, format_size
from shared.wire.audits import Audit, SiteAudit
from shared.wire.errors import GeoblobError

app = SiteCommands(rich_help_panel="Evidence")

Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a report that anyone can read.")]
_NAMED = 20


@app.command()
def audit(
    place: Places = None,
    reverify: Annotated[bool, typer.Option("--reverify", help="Have every site read every byte again.")] = False,
    html: Html = None,
    timeout: Timeout = None,
    json: Json = False,
) -> None:
    """Prove that every site holds the same intact blobs. Exits with 1 unless each answers and agrees."""
    type, prefix = split_place_if_given(place)
    limit = seconds(timeout, "--timeout")
    if html and (html.is_dir() or not html.parent.is_dir()):  # said now, since an audit can take hours
        raise GeoblobError("invalid_setting", f"--html must name a file in a folder that exists, not {html}.")
    with connect() as client:
        with site_bars() as show:

            def on_progress(so_far: Audit) -> None:
                for site in so_far.sites:
                    show(site, site.checked_count, None)

            result = client.audit(type, prefix, reverify=reverify, timeout=limit, on_progress=on_progress)
        _conclude(client, result, html, json)


@app.command()
def audits(
    id: Annotated[UUID | None, typer.Argument(metavar="[ID]", help="Default: list the last 100.")] = None,
    html: Html = None,
    json: Json = False,
) -> None:
    """List the earlier audits, or show one again."""
    with connect() as client:
        if id:
            return _conclude(client, client.get_audit(id), html, json)
        if html:
            raise GeoblobError("invalid_setting", "--html needs an audit's id. `geoblob audits` lists them.")
        return print_list([*islice(client.audits(), 100)], json, ("id", "as of", "of", "bytes read", "result"), _row)


def _row(audit: Audit) -> tuple[str | Text, ...]:
    result = Text("passed", "green") if audit.agree else Text("FAILED", "bold red")
    when, read = format_time(audit.as_of), "yes" if audit.reverify else "no"
    return str(audit.id), when, audit.place, read, result if audit.finished_at else "running"


def _conclude(client: Client, audit: Audit, html: Path | None, json: bool) -> None:
    (print_json if json else _print)(audit)
    if html:
        html.write_text(client.audit_report(audit.id), encoding="utf-8")
    raise typer.Exit(0 if audit.agree else 1)


def _print(audit: Audit) -> None:
    rows = [
        (
            type,
            site.name,
            f"{it.count:,}",
            format_size(it.bytes),
            format_time(it.oldest_verified_at) if it.count else "",
            it.digest,
        )
        for type in audit.types_in_use
        for site in audit.sites
        if (it := site.types.get(type))
    ]
    if rows:
        print_table(("type", "site", "blobs", "size", "oldest read", "digest"), rows)
        say()
    for site in audit.sites:
        _print_findings(site)
    if audit.left_out:
        say(f"Left out: {count_of(len(audit.left_out), 'blob')}, replaced or deleted before every site had a copy.")
    if audit.uncopied_count:
        say(f"No secondary is meant to hold {count_of(audit.uncopied_count, 'blob')}.", "yellow")
    about = f"{audit.place} as of {format_time(audit.as_of)}"
    if audit.agree:
        sites = "the only site is in order" if len(audit.sites) == 1 else f"{len(audit.sites)} sites agree"
        say(f"Passed: {sites} on {about}.", "bold green")
    else:
        say(f"{'FAILED' if audit.finished_at else 'Still running'}: the audit of {about}.", "bold red")


def _print_findings(site: SiteAudit) -> None:
    if site.trouble:
        say(f"{site.name}: {site.trouble}", "red")
    for problem in site.problems:
        say(f"{site.name}: {problem.code}: {problem.message}", "red")
    for each in site.differences[:_NAMED]:
        say(f"{site.name}: {each.type}/{each.key}: {each.reason}: {each.detail}", "red")
    if site.difference_count > _NAMED:
        say(f"{site.name}: and {site.difference_count - _NAMED:,} more. --json and --html name the first 1,000.", "red")
    if site.excluded_count:
        say(f"{site.name} excludes {count_of(site.excluded_count, 'blob')}, and was compared with the rest.")
