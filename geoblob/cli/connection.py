"""Commands that talk to a site, and the client that they use."""

import os
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from geoblob.cli.completion import remote_names
from geoblob.cli.groups import Commands, Function
from geoblob.cli.options import options_of
from geoblob.cli.output import warn
from geoblob.client import Client
from geoblob.client.local import local_secondary_url
from shared.wire.errors import GeoblobError
from shared.wire.urls import is_in_the_clear

flags: dict[str, Any] = {}
"""The options that name the site, as `Client`'s arguments. They may stand before or after a subcommand."""


def connect(*, secondary: bool = False) -> Client:
    """A client for the site that the options name. With `secondary`, the default is this machine's secondary."""
    is_named = any(flags.get(name) or os.environ.get(f"GEOBLOB_{name.upper()}") for name in ("url", "remote"))
    client = Client(**flags) if is_named or not secondary else Client(local_secondary_url(), **flags)
    for url in filter(is_in_the_clear, client.urls):
        warn(f"The token goes to {url} unencrypted. Use https.", "Warning: ")
    return client


def _note_flag(context: typer.Context, option: typer.CallbackParam, value: str | None) -> None:
    """Keep a value from the command line. `Client` reads the variables itself, and ranks them lower."""
    if value == "":  # most likely an unset variable, which must not come to mean the site on this machine
        raise GeoblobError("invalid_setting", f"{option.opts[0]} is empty.")
    if (source := context.get_parameter_source(option.name)) and source.name == "COMMANDLINE":
        flags[option.name] = value


def _option_for(variable: str, metavar: str, help: str, **more: Any) -> Any:
    more |= {"metavar": metavar, "help": help, "rich_help_panel": "Which site"}
    return typer.Option(envvar=variable, callback=_note_flag, expose_value=False, **more)


def _which_site(
    remote: Annotated[
        str | None, _option_for("GEOBLOB_REMOTE", "NAME", "One of `geoblob remotes`.", autocompletion=remote_names)
    ] = None,
    url: Annotated[
        str | None, _option_for("GEOBLOB_URL", "URL", "Or several, with commas. Default: the site on this machine.")
    ] = None,
    token: Annotated[str | None, _option_for("GEOBLOB_TOKEN", "TOKEN", "Default: its admin token.")] = None,
    ca_file: Annotated[str | None, _option_for("GEOBLOB_CA_FILE", "FILE", "A private authority to trust.")] = None,
) -> None: ...


_SITE_OPTIONS = options_of(_which_site)


class _Command(TyperCommand):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.params += _SITE_OPTIONS


class _Group(TyperGroup):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.params += _SITE_OPTIONS


class SiteCommands(Commands):
    """A group whose commands take --remote, --url, --token and --ca-file."""

    def __init__(self, **options: Any) -> None:
        super().__init__(cls=_Group, **options)

    def command(self, name: str | None = None, **options: Any) -> Callable[[Function], Function]:
        return super().command(name, cls=_Command, **options)
