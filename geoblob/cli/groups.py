"""Groups of commands that list something when no subcommand is named."""

from collections.abc import Callable
from typing import Any, TypeVar

import typer

from geoblob.cli.options import Json

Function = TypeVar("Function", bound=Callable[..., Any])


class Commands(typer.Typer):
    def listing(self, command: Function) -> Function:
        """Make a function the group's `list` command, which also runs when no other is named."""

        @self.callback(invoke_without_command=True)
        def by_default(context: typer.Context, json: Json = False) -> None:
            if not context.invoked_subcommand:
                command(json=json)

        return self.command("list")(command)
