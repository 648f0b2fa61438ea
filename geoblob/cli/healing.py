"""failures, reverify, resync and accept-store."""

import time
from typing import Annotated

import typer
from pydantic import BaseModel

from geoblob.cli.connection import SiteCommands, connect
from geoblob.cli.options import Everything, Json, Names, Recursive, blobs_named
from geoblob.cli.output import print_json, print_result, say
from geoblob.cli.progress import recheck_bar, site_bars
from geoblob.cli.status_report import print_status
from geoblob.client import Client
from geoblob.client.waiting import progress_of
from shared.units import count_of
from shared.wire.audits import PartState, Reverification, SiteReading
from shared.wire.blobs import MAX_PAGE
from shared.wire.errors import GeoblobError
from shared.wire.failures import NOT_BLOBS
from shared.wire.recovery import Queued
from shared.wire.status import AnyStatus, PrimaryStatus, sites_in

app = SiteCommands(rich_help_panel="Health")

OnlyFailed = Annotated[bool, typer.Option("--failed", "--only-failed", help="Only the blobs that have failed.")]


class _Reading(BaseModel, extra="allow"):
    """A status, and how many blobs each site has read."""

    reverified: dict[str, int]


@app.command()
def failures(
    limit: Annotated[int, typer.Option(min=0, max=MAX_PAGE, help="How many blobs to name for each cause.")] = 10,
    json: Json = False,
) -> None:
    """Show what is wrong, grouped by cause, and what to do. Exits with 1 if anything is."""
    with connect() as client:
        found, site = client.failures(limit), client.status()
    if json:
        print_json(found)
    else:
        for group in found.items:
            say(f"{group.code}: {group.message}", "red")
            for blob in group.blobs:
                say(f"  {blob.type}/{blob.key}: {blob.failure.partition(': ')[2]}")
            if group.count > len(group.blobs):
                say(f"  and {group.count - len(group.blobs):,} more")
        for problem in found.problems:
            say(f"{problem.code}: {problem.message}", "red")
        if not found.items and not found.problems:
            say("No failures.")
        if found.unknown_files:
            say(f"{count_of(site.unknown_file_count, 'file')} in the store that no row knows, left there:", "yellow")
            for name in found.unknown_files:
                say(f"  {name}")
            say(NOT_BLOBS, "yellow")
    raise typer.Exit(1 if found.items or found.problems else 0)


@app.command()
def reverify(
    name: Names = None,
    recursive: Recursive = False,
    failed: OnlyFailed = False,
    all: Everything = False,
    all_sites: Annotated[bool, typer.Option("--all-sites", help="Have every site do it. Ask the primary.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the result. Exits with 1 if unhealthy.")] = False,
    json: Json = False,
) -> None:
    """Have a site read its copies again now: one, those under a prefix, the failed, or all."""
    type, key, prefix = blobs_named(_one_scope(name, all), recursive)
    with connect() as client:
        if all_sites:
            begun = client.reverify_all_sites(type, key=key, prefix=prefix, only_failed=failed)
            return _follow_all_sites(client, begun, json) if wait else _report_order(begun, json)
        queued = client.reverify(type, key=key, prefix=prefix, only_failed=failed)
        _require_found(queued, name if key and not failed else None)
        if not wait:
            return _report(queued, "verified again", json)
        with recheck_bar() as show:
            status = client.wait_until_rechecked(on_status=show)
        _report_reading(status, progress_of(client, queued), json)
    raise typer.Exit(0 if status.healthy else 1)


@app.command()
def resync(
    name: Names = None,
    recursive: Recursive = False,
    failed: OnlyFailed = False,
    all: Everything = False,
    json: Json = False,
) -> None:
    """Have a secondary download blobs again: one, those under a prefix, the failed, or all."""
    if not (name or failed or all):
        raise GeoblobError("invalid_setting", "Give a name, --failed, or --all to download every blob again.")
    type, key, prefix = blobs_named(_one_scope(name, all), recursive)
    with connect(secondary=True) as client:
        queued = client.resync(type, key=key, prefix=prefix, only_failed=failed)
    _require_found(queued, name if key and not failed else None)
    _report(queued, "downloaded again", json)


@app.command()
def accept_store() -> None:
    """Take the empty folder that a site reports as `store_missing` as its new store, and have it refilled."""
    with connect() as client:
        status = client.status()
        if "store_missing" not in {problem.code for problem in status.problems}:
            raise GeoblobError("not_found", f"The site {status.name} is not missing its store. Give --url for another.")
        client.accept_store()
    say(f"The site {status.name} has taken its new store, and refills it from the other sites.")


def _one_scope(name: str | None, everything: bool) -> str | None:
    if name and everything:
        raise GeoblobError("invalid_setting", "Give a name or --all, not both.")
    return name


def _require_found(queued: Queued, name: str | None) -> None:
    if name and not queued.count:
        raise GeoblobError("not_found", f"This site holds no blob {name}. For all that is under it, add --recursive.")


def _report_order(begun: Reverification, json: bool) -> None:
    names = ", ".join(site.name for site in begun.sites)
    print_result(begun, json, f"These sites will read their copies again: {names}. The dashboard shows their progress.")


def _follow_all_sites(client: Client, state: Reverification, json: bool) -> None:
    with site_bars() as show:
        while not state.finished:
            for site in state.sites:
                show(site, max(site.count - site.remaining_count, 0), site.count or None)
            time.sleep(0.25)
            state = client.get_reverification(state.id)
    print_result(state, json, *map(_what_it_read, state.sites))
    is_in_order = all(site.state == PartState.DONE and not site.damaged_count for site in state.sites)
    raise typer.Exit(0 if is_in_order and all(site.healthy for site in sites_in(client.status())) else 1)


def _what_it_read(site: SiteReading) -> str:
    if site.state == PartState.SILENT:
        return f"{site.name} does not answer. It will read its copies if it is back within a week."
    damage = f", and found {site.damaged_count:,} damaged" if site.damaged_count else ""
    return f"{site.name} has read {count_of(site.count, 'blob')} again{damage}."


def _report_reading(status: AnyStatus, queued: Queued, json: bool) -> None:
    """Print what the site that was asked has read. The others have read nothing, so they are left out."""
    others = status.secondaries if isinstance(status, PrimaryStatus) else []
    if json:
        read = {status.name: queued.count} | {other.name: 0 for other in others}
        return print_json(_Reading(reverified=read, **status.model_dump(mode="json")))
    say(f"{status.name} has read {'' if queued.done else 'at least '}{count_of(queued.count, 'blob')} again.")
    for other in others:
        say(f"{other.name} has read none. To have it, add --all-sites.")
    say()
    return print_status(status.model_copy(update={"secondaries": []}) if others else status)


def _report(queued: Queued, what: str, json: bool) -> None:
    print_result(queued, json, f"{count_of(queued.count, 'blob')}{'' if queued.done else ' and more'} will be {what}.")
