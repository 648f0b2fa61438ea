"""sites."""

import shlex
from typing import Annotated

import typer

from geoblob.cli.connection import SiteCommands, connect
from geoblob.cli.options import DEFAULT_OVERLAP, Json, Name, Overlap, seconds
from geoblob.cli.output import format_time, print_json, print_list, print_result, say
from geoblob.client.admin import ControlChanges
from shared.units import format_size, parse_size
from shared.wire.admin import RegisteredSite
from shared.wire.errors import GeoblobError
from shared.wire.urls import is_loopback

sites = SiteCommands(name="sites", help="List and manage the secondaries.")
app = typer.Typer()
app.add_typer(sites, rich_help_panel="Administration")

_SELECTOR = "TYPE[/PREFIX]"


@sites.listing
def list_sites(json: Json = False) -> None:
    """List the secondaries."""
    with connect() as client:
        print_list(client.sites(), json, ("site", "added", "last contact", "copies"), _row)


@sites.command("add")
def add_site(
    name: Name,
    paused: Annotated[bool, typer.Option("--paused", help="Copy nothing until `sites resume`.")] = False,
    json: Json = False,
) -> None:
    """Register a secondary, and print the command that starts it."""
    with connect() as client:
        site = client.add_site(name, paused=paused)
    if json:
        print_json(site)
        return
    flags = shlex.join(["--role", "secondary", "--dir", f"geoblob-{name}", "--primary-url", site.primary_url])
    say(f"Added {name}. Start it with this command; the token is not shown again.")
    if is_loopback(site.primary_url):
        say("On this machine, add --port if 8471 is taken. On another, use an address that reaches the primary.")
    if client.ca_file:
        say("Add --ca-file, with a copy of the file that this command was given.")
    say()
    say(f"  GEOBLOB_SITE_TOKEN={site.token} geoblob serve {flags}")


@sites.command("rm")
def remove_site(name: Name) -> None:
    """Revoke a secondary's token. Its copies stay where they are."""
    with connect() as client:
        client.remove_site(name)
    say(f"Removed {name}.")


@sites.command()
def pause(name: Name, json: Json = False) -> None:
    """Stop a secondary's downloads, also those that are running. It still follows the feed and serves reads."""
    _control(name, {"paused": True}, json)


@sites.command()
def resume(name: Name, json: Json = False) -> None:
    """Let a paused secondary go on."""
    _control(name, {"paused": False}, json)


@sites.command("set")
def set_controls(
    name: Name,
    include: Annotated[list[str] | None, typer.Option(metavar=_SELECTOR, help="Copy only these. '' means all.")] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar=_SELECTOR, help="Leave these out. '' means none.")
    ] = None,
    bandwidth_limit: Annotated[
        str | None, typer.Option(metavar="SIZE", help="A second, such as 10MiB; or none.")
    ] = None,
    json: Json = False,
) -> None:
    """Choose what a secondary copies, and how fast. Each option replaces its last value, and the lists may repeat."""
    changes: ControlChanges = {}
    if include:
        changes["include"] = [selector for selector in include if selector]
    if exclude:
        changes["exclude"] = [selector for selector in exclude if selector]
    if bandwidth_limit is not None:
        changes["bandwidth_limit"] = _rate(bandwidth_limit)
    if not changes:
        raise GeoblobError("invalid_setting", "Give --include, --exclude or --bandwidth-limit.")
    _control(name, changes, json)


@sites.command()
def prune(name: Name) -> None:
    """Have a secondary move the copies that are excluded now to its trash."""
    with connect() as client:
        client.prune_site(name)
    say(f"{name} will move its excluded copies to its trash.")


@sites.command()
def rotate(name: Name, overlap: Overlap = DEFAULT_OVERLAP, json: Json = False) -> None:
    """Give a secondary a new token."""
    with connect() as client:
        site = client.rotate_site_token(name, seconds(overlap, "--overlap") or 0)
    restart = f"Restart {name} with this token within {overlap}; it is not shown again."
    follow = f"After a failover, give it to `geoblob follow {site.primary_url} --site-token` at that site instead."
    print_result(site, json, restart, follow, "", f"  GEOBLOB_SITE_TOKEN={site.token}")


def _rate(text: str) -> int | None:
    try:
        return (
            None if text.strip().lower() in ("", "none", "off") else parse_size(text.strip().removesuffix("/s")) or None
        )
    except ValueError as error:
        raise GeoblobError("invalid_setting", f"--bandwidth-limit is not valid: {error}.") from None


def _control(name: str, changes: ControlChanges, json: bool) -> None:
    with connect() as client:
        site = client.control_site(name, **changes)
    print_result(site, json, f"{name} copies {_copies(site)}.")


def _row(site: RegisteredSite) -> tuple[str, ...]:
    return site.name, format_time(site.created_at), format_time(site.last_contact_at), _copies(site)


def _copies(site: RegisteredSite) -> str:
    words = [", ".join(site.include) or "everything"]
    words += [f"but not {', '.join(site.exclude)}"] if site.exclude else []
    words += [f"at up to {format_size(site.bandwidth_limit)}/s"] if site.bandwidth_limit else []
    return f"nothing while paused, and then {' '.join(words)}" if site.paused else " ".join(words)
