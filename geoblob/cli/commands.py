"""Putting the commands together. A run imports only the module of the one that it names."""

from functools import cache
from importlib import import_module
from typing import Annotated

import typer

from geoblob.cli.help import hide_types
from shared import VERSION

_COMMANDS = {
    "up": ["up"],
    "host": ["serve", "service", "migrate", "check", "secrets"],
    "data": ["adopt", "export", "backup"],
    "copying": ["push", "pull"],
    "looking": ["ls", "du", "stat"],
    "moving": ["cp", "mv"],
    "blobs": ["rm", "link"],
    "versions": ["versions", "lock"],
    "trash": ["trash", "restore"],
    "health": ["status"],
    "audit": ["audit", "audits"],
    "events": ["events", "webhooks"],
    "healing": ["failures", "reverify", "resync", "accept-store"],
    "stranded": ["stranded"],
    "failover": ["promote", "follow"],
    "remotes": ["remotes"],
    "types": ["types"],
    "sites": ["sites"],
    "tokens": ["tokens"],
    "s3": ["s3-env"],
}
"""By module. A command that is missing here still works, and starts more slowly."""


def app_for(command: str | None = None) -> typer.Typer:
    """An application that has this command. For any other word it has all of them."""
    return _app_of(*[module for module, names in _COMMANDS.items() if command in names] or _COMMANDS)


@cache
def _app_of(*modules: str) -> typer.Typer:
    hide_types()
    app = typer.Typer(
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    app.callback()(_geoblob)
    for commands in (import_module(f"geoblob.cli.{module}").app for module in modules):
        for command in commands.registered_commands:
            command.rich_help_panel = commands.rich_help_panel  # typer passes it on only to a named group
        app.add_typer(commands)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"geoblob {VERSION}")
        raise typer.Exit


def _geoblob(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Keep verified copies of blobs at other sites. `geoblob up` starts a pair on this machine."""
