"""events and webhooks."""

import json as json_format
from contextlib import suppress
from typing import Annotated

import typer
from rich.text import Text

from geoblob.cli.connection import SiteCommands, connect
from geoblob.cli.options import Json, Name, Places, moment, split_place_if_given
from geoblob.cli.output import format_time, print_json, print_json_list, print_list, print_result, say, warn
from shared.wire.errors import printable
from shared.wire.events import Event
from shared.wire.webhooks import Webhook

app = SiteCommands(rich_help_panel="Evidence")
webhooks = SiteCommands(name="webhooks", help="List and manage the addresses that events are sent to.")
app.add_typer(webhooks, rich_help_panel="Evidence")

Kinds = Annotated[
    list[str] | None,
    typer.Option(
        "--event", metavar="KIND", help="Such as `blob.deleted`, or `token` for a family. It may be repeated."
    ),
]
_BEFORE_FOLLOWING = "10m"


@app.command()
def events(
    place: Places = None,
    kinds: Kinds = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="From this time, or so long ago, like 2h.")] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on as they happen, after those of the last 10 minutes.")
    ] = False,
    json: Annotated[bool, typer.Option("--json", help="Print JSON; with --follow, one event on each line.")] = False,
) -> None:
    """Show who did what, and when."""
    type, prefix = split_place_if_given(place)
    start = moment(since or (_BEFORE_FOLLOWING if follow else None), "--since")
    with connect() as client:
        found = client.events(type, prefix, kinds=kinds or (), since=start, follow=follow)
        if json and not follow:
            return print_json_list(found)
        with suppress(*[KeyboardInterrupt] * follow):
            for event in found:
                print(json_format.dumps(event.model_dump(mode="json")) if json else _line(event), flush=follow)
    return None


def _line(event: Event) -> str:
    return printable(f"{format_time(event.at)}  {event.event:<18}  {event.by:<10}  {event.subject}")


@webhooks.listing
def list_webhooks(json: Json = False) -> None:
    """List the webhooks."""
    with connect() as client:
        print_list(client.webhooks(), json, ("webhook", "url", "events", "state"), _row)


@webhooks.command()
def add(
    name: Name, address: Annotated[str, typer.Argument(metavar="URL")], kinds: Kinds = None, json: Json = False
) -> None:
    """Have the events from now on sent to an address, and print the secret that signs them."""
    with connect() as client:
        hook = client.add_webhook(name, address, kinds or None)
    if json:
        return print_json(hook)
    warn(f"This is the secret of the webhook {hook.name}; it is not shown again.")
    return say(hook.secret)


@webhooks.command()
def test(name: Name, json: Json = False) -> None:
    """Send a test event now. Exits with 1 unless the receiver takes it."""
    with connect() as client:
        result = client.test_webhook(name)
    print_result(result, json, "Delivered." if result.delivered else f"Not delivered: {result.failure}.")
    raise typer.Exit(0 if result.delivered else 1)


@webhooks.command("rm")
def remove(name: Name) -> None:
    """Remove a webhook. The events that it has not taken are not sent."""
    with connect() as client:
        client.remove_webhook(name)
    say(f"Removed {name}.")


def _row(hook: Webhook) -> tuple[str | Text, ...]:
    failing = Text(printable(f"failing since {format_time(hook.failing_since)}: {hook.last_failure}"), "red")
    return hook.name, hook.url, ", ".join(hook.events or ["all"]), failing if hook.failing_since else "ok"
