"""tokens."""

from typing import Annotated

import typer

from geoblob.cli.connection import SiteCommands, connect
from geoblob.cli.options import DEFAULT_OVERLAP, Json, Name, Overlap, moment, seconds
from geoblob.cli.output import format_time, print_json, print_list, say, warn
from shared.wire.access import NewToken, Scope, Token

tokens = SiteCommands(name="tokens", help="List and manage the tokens, which work at every site.")
app = typer.Typer()
app.add_typer(tokens, rich_help_panel="Administration")


@tokens.listing
def list_tokens(json: Json = False) -> None:
    """List the tokens."""
    with connect() as client:
        print_list(client.tokens(), json, ("token", "scope", "types", "prefix", "expires"), _row)


@tokens.command()
def add(
    name: Name,
    scope: Annotated[Scope, typer.Option(help="Each includes those before it.")],
    type: Annotated[list[str] | None, typer.Option(help="Only this type. It may be repeated.")] = None,
    prefix: Annotated[str, typer.Option(help="Only keys under this prefix.")] = "",
    expires: Annotated[
        str | None, typer.Option(metavar="TIME", help="A time, or a duration from now such as 90d.")
    ] = None,
    json: Json = False,
) -> None:
    """Make a token, and print it."""
    expires_at = moment(expires, "--expires", ahead=True)
    with connect() as client:
        _show(client.add_token(name, scope, types=type or None, prefix=prefix, expires_at=expires_at), json)


@tokens.command()
def rotate(name: Name, overlap: Overlap = DEFAULT_OVERLAP, json: Json = False) -> None:
    """Replace a token, and print the new one."""
    with connect() as client:
        _show(client.rotate_token(name, seconds(overlap, "--overlap") or 0), json)


@tokens.command("rm")
def revoke(name: Name) -> None:
    """Revoke a token. A secondary stops taking it at its next contact."""
    with connect() as client:
        client.revoke_token(name)
    say(f"Revoked {name}.")


def _row(token: Token) -> tuple[str, ...]:
    return token.name, token.scope, ", ".join(token.types or ["all"]), token.prefix, format_time(token.expires_at)


def _show(new: NewToken, json: bool) -> None:
    """Standard output gets the token alone, for `TOKEN=$(…)`."""
    if json:
        print_json(new)
    else:
        warn(f"This is the token {new.name}; it is not shown again.")
        say(new.token)
