"""promote and follow."""

import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated

import typer

from geoblob.cli.connection import SiteCommands, connect
from geoblob.cli.options import Json, seconds
from geoblob.cli.output import format_time, print_json, print_result, say
from geoblob.client import Client
from shared.units import count_of, format_duration
from shared.wire.errors import GeoblobError
from shared.wire.failover import PROMOTION_TIMEOUT, Promotion
from shared.wire.urls import site_url

app = SiteCommands(rich_help_panel="Failover")

_FOLLOWS_WITHIN = 20


@app.command()
def promote(
    force: Annotated[bool, typer.Option("--force", help="Without the primary, and what only it has.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", "-n", help="Say if it is ready, and what it lacks.")] = False,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="For catching up, and again for the time without writes.")
    ] = f"{PROMOTION_TIMEOUT}s",
    json: Json = False,
) -> None:
    """Make the running secondary at --url the primary. The old one hands over and follows it, and no write is lost."""
    limit = seconds(timeout, "--timeout") or PROMOTION_TIMEOUT
    with connect(secondary=True) as client:
        report = client.promote(force=force, dry_run=dry_run, timeout=limit)
        followers = _await_former_primary(client, report) if report.promoted and not force else set()
    if json:
        print_json(report)
    elif report.already_primary:
        say(f"The site {report.name} is the primary already, of epoch {report.epoch}.")
    elif dry_run:
        _print_rehearsal(report, force)
    else:
        _print_promotion(report, force, followers)
    raise typer.Exit(0 if report.ready else 1)


@app.command()
def follow(
    primary_url: Annotated[str, typer.Argument(metavar="PRIMARY_URL")],
    site_token: Annotated[
        str | None, typer.Option(metavar="TOKEN", help="From `geoblob sites add` there. Default: the one that it has.")
    ] = None,
    json: Json = False,
) -> None:
    """Make the site at --url, a secondary or a former primary, follow that primary. It keeps the bytes that it has."""
    try:
        primary_url = site_url(primary_url)
    except ValueError as error:
        raise GeoblobError("invalid_setting", f"PRIMARY_URL is not valid: {error}.") from None
    with connect(secondary=True) as client:
        followed = client.follow(primary_url, site_token)
    print_result(
        followed,
        json,
        f"The site {followed.name} follows {followed.primary_url}, of epoch {followed.epoch}.",
        f"`geoblob status --wait --url {client.url}` returns once it has caught up, and shows what is stranded.",
    )


def _await_former_primary(client: Client, report: Promotion) -> set[str]:
    """Wait a while for the former primary to follow, and return the sites that do by then."""
    deadline, followers = time.monotonic() + _FOLLOWS_WITHIN, set()
    with suppress(GeoblobError):  # the promotion stands
        while report.former_primary not in followers and time.monotonic() < deadline:
            time.sleep(0.1)
            followers = {site.name for site in client.sites() if site.last_contact_at}
    return followers


def _print_rehearsal(report: Promotion, force: bool) -> None:
    if report.ready:
        say(
            f"The site {report.name} is ready to take over{' by force' if force else ', and nothing would be lost'}.",
            "green",
        )
    else:
        say(f"The site {report.name} is not ready to take over.", "red")
    for obstacle in report.obstacles:
        say(f"  {obstacle.code}: {obstacle.message}")
    say(f"It is at epoch {report.epoch}, position {report.position:,}.")
    if report.relisting:
        say("It is relisting: that position counts from the feed's start again, and it may know much more.", "yellow")
    if force or not report.ready:
        _print_losses(report, "A forced promotion would go without")
    elif report.missing_count:
        say(f"It would first wait for {count_of(report.missing_count, 'blob')}.")


def _print_promotion(report: Promotion, force: bool, followers: set[str]) -> None:
    say(f"The site {report.name} is the primary now, of epoch {report.epoch}. Send writes to {report.url}.", "green")
    if force:
        _print_losses(report, "It goes without")
    for name, url in report.other_sites.items():
        if name in followers:
            say(f"The site {name} follows it.")
        elif name == report.former_primary and not force:
            say(f"{name} takes no writes, and will follow by itself. If not, `geoblob status --url {url}` says why.")
        else:
            say(f"For {name}, run: geoblob follow {report.url} --url {url or 'ITS_ADDRESS'}")
    if force and report.former_primary:
        say(f"If {report.former_primary} is running, it takes writes until this site can reach it.", "yellow")


def _print_losses(report: Promotion, opening: str) -> None:
    if report.last_contact_at:
        ago = format_duration(max((datetime.now(UTC) - report.last_contact_at).total_seconds(), 0))
        when = f"{format_time(report.last_contact_at)} ({ago} ago)"
        say(f"{opening} whatever was written after its last contact, at {when}.")
    if report.unread_count:
        say(f"Up to {count_of(report.unread_count, 'earlier change')} had not been read by then.", "yellow")
    if report.missing_count:
        say(f"It lacks {count_of(report.missing_count, 'blob')}, until a site that has them follows it:", "yellow")
        for blob in report.missing:
            say(f"  {blob.type}/{blob.key}")
        if more := report.missing_count - len(report.missing):
            say(f"  and {more:,} more")
    elif report.last_contact_at:
        say("It has a copy of every blob that it knows of.")
    if report.stranded_count:
        say(f"Force makes its {count_of(report.stranded_count, 'stranded blob')} live, unless the key is taken.")
