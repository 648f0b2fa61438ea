"""Commands that talk to a site, and the client that they use."""

import os
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer
from typer.core import TyperCommand, TyperGroup

from geoblob.cli.options import Json, options_of
from geoblob.cli.output import warn
from geoblob.client import Client
from geoblob.client.local import local_secondary_url
from shared.wire.errors import GeoblobError
from shared.wire.urls import is_in_the_clear

Function = TypeVar("Function", bound=Callable[..., Any])


def connect(*, secondary: bool = False) -> Client:
    """A client for the site that the options name. With `secondary`, the default is this machine's secondary."""
    client = Client(os.environ.get("GEOBLOB_URL") or (local_secondary_url() if secondary else None))
    for url in filter(is_in_the_clear, client.urls):
        warn(f"The token goes to {url} unencrypted. Use https.", "Warning: ")
    return client


def _option_for(variable: str, metavar: str, help: str) -> Any:
    """An option that sets a variable which `Client` reads, so it may stand before or after a subcommand."""

    def export(option: typer.CallbackParam, value: str | None) -> None:
        if value == "":  # most likely an unset variable, which must not come to mean the site on this machine
            raise GeoblobError("invalid_setting", f"{option.opts[0]} is empty.")
        if value:
            os.environ[variable] = value

    return typer.Option(
        envvar=variable, metavar=metavar, help=help, callback=export, expose_value=False, rich_help_panel="Which site"
    )


def _which_site(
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


class SiteCommands(typer.Typer):
    """A group whose commands take --url, --token and --ca-file."""

    def __init__(self, **options: Any) -> None:
        super().__init__(cls=_Group, **options)

    def command(self, name: str | None = None, **options: Any) -> Callable[[Function], Function]:
        return super().command(name, cls=_Command, **options)

    def listing(self, command: Function) -> Function:
        """Make a function the group's `list` command, which also runs when no other is named."""

        @self.callback(invoke_without_command=True)
        def by_default(context: typer.Context, json: Json = False) -> None:
            if not context.invoked_subcommand:
                command(json=json)

        return self.command("list")(command)
