"""The `geoblob` command, and the one place where errors become a line and an exit status."""

import os
import sys
from typing import Annotated

import typer

from geoblob.cli import (
    blobs,
    copying,
    data,
    failover,
    healing,
    health,
    host,
    s3,
    sites,
    stranded,
    tokens,
    trash,
    types,
    up,
    versions,
)
from geoblob.cli.output import warn
from shared import VERSION
from shared.wire.errors import GeoblobError

_FAILED, _WRONG_USAGE = 1, 2

app = typer.Typer(
    no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown", add_completion=False
)
_FOR_BLOBS = (copying, blobs, versions, trash)
for commands in (up, host, data, *_FOR_BLOBS, health, healing, stranded, failover, types, sites, tokens, s3):
    for command in commands.app.registered_commands:
        command.rich_help_panel = commands.app.rich_help_panel  # typer passes it on only to a named group
    app.add_typer(commands.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"geoblob {VERSION}")
        raise typer.Exit


@app.callback()
def _geoblob(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Keep verified copies of blobs at other sites. `geoblob up` starts a pair on this machine."""


def _run_in_utf8_mode() -> None:
    """Start anew in Python's UTF-8 mode, so that arguments, file names and output mean the same in every locale."""
    if sys.getfilesystemencoding() != "utf-8":
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])


def main() -> None:
    _run_in_utf8_mode()
    try:
        app(prog_name="geoblob")
    except GeoblobError as error:
        warn(error.detail, "Error: ")
        sys.exit(_WRONG_USAGE if error.code == "invalid_setting" else _FAILED)
    except OSError as error:
        warn(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.", "Error: ")
        sys.exit(_FAILED)
