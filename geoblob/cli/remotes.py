"""remotes."""

from typing import Annotated

import typer

from geoblob.cli.completion import remote_names
from geoblob.cli.groups import Commands
from geoblob.cli.options import Json
from geoblob.cli.output import print_list, print_result, warn
from geoblob.client.remotes import Remote, add_remote, list_remotes, remotes_file, remove_remote
from shared.environment import secret_from_environment
from shared.wire.urls import is_in_the_clear

remotes = Commands(name="remotes", help="Save sites' addresses and tokens under names, for --remote.")
app = typer.Typer()
app.add_typer(remotes, rich_help_panel="Administration")

Name = Annotated[str, typer.Argument(metavar="NAME", autocompletion=remote_names)]


@remotes.listing
def list_saved(json: Json = False) -> None:
    """List the remotes. Their tokens are never shown."""
    print_list(list_remotes(), json, ("remote", "address", "token", "authority"), _row)


@remotes.command()
def add(
    name: Name,
    url: Annotated[str, typer.Argument(metavar="URL", help="Or all the sites of a cluster, with commas.")],
    token: Annotated[str | None, typer.Option(help="Default: GEOBLOB_TOKEN or GEOBLOB_TOKEN_FILE.")] = None,
    ca_file: Annotated[
        str | None, typer.Option(envvar="GEOBLOB_CA_FILE", metavar="FILE", help="A private authority to trust.")
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace the remote of that name, and its token.")] = False,
    json: Json = False,
) -> None:
    """Save an address with its token, in a file that only you can read. The site is not contacted."""
    saved = secret_from_environment("token") if token is None else token
    remote = add_remote(name, url, saved, ca_file=ca_file, replace=replace)
    for address in filter(is_in_the_clear, remote.urls):
        warn(f"A token would go to {address} unencrypted. Use https.", "Warning: ")
    which = "that token" if token else "the environment's token" if saved else "no token"
    print_result(remote, json, f"Saved {name} in {remotes_file()}, with {which}. Use it with --remote {name}.")


@remotes.command("rm")
@remotes.command("remove", hidden=True)
def remove(name: Name, json: Json = False) -> None:
    """Forget a remote. Its token stays valid until `geoblob tokens rm`."""
    print_result(remove_remote(name), json, f"Removed the remote {name}.")


def _row(remote: Remote) -> tuple[str, ...]:
    return remote.name, ",".join(remote.urls), "saved" if remote.has_token else "none", remote.ca_file or ""
