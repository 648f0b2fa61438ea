"""tokens."""

from typing import Annotated

import typer

from geoblob.cli.connection import SiteCommands, connect
from geoblob.cli.options import DEFAULT_OVERLAP, Json, Name, Overlap, moment, seconds
from geoblob.cli.output import format_time, print_json, print_list, say, warn
from shared.wire.access import NewToken, Scope, Token
from shared.wire.errors import GeoblobError

tokens = SiteCommands(name="tokens", help="List and manage the tokens, which work at every site.")
app = typer.Typer()
app.add_typer(tokens, rich_help_panel="Administration")


@tokens.listing
def list_tokens(json: Json = False) -> None:
    """List the tokens."""
    with connect() as client:
        print_list(client.tokens(), json, ("token", "scope", "types", "prefix", "expires", "s3"), _row)


@tokens.command()
def add(
    name: Name,
    scope: Annotated[
        Scope | None, typer.Option(help="Each includes those before it. With --s3, the default is write.")
    ] = None,
    type: Annotated[list[str] | None, typer.Option(help="Only this type. It may be repeated.")] = None,
    prefix: Annotated[str, typer.Option(help="Only keys under this prefix.")] = "",
    expires: Annotated[
        str | None, typer.Option(metavar="TIME", help="A time, or a duration from now such as 90d.")
    ] = None,
    s3: Annotated[bool, typer.Option("--s3", help="Give it S3 keys, and print those as variables.")] = False,
    json: Json = False,
) -> None:
    """Make a token, and print it."""
    if not (scope or s3):
        raise GeoblobError("invalid_setting", f"Give --scope, as one of {', '.join(Scope)}.")
    expires_at = moment(expires, "--expires", ahead=True)
    with connect() as client:
        _show(
            client.add_token(
                name, scope or Scope.WRITE, types=type or None, prefix=prefix, expires_at=expires_at, s3=s3
            ),
            json,
        )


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
    types = ", ".join(token.types or ["all"])
    return token.name, token.scope, types, token.prefix, format_time(token.expires_at), "yes" if token.s3 else ""


def _show(new: NewToken, json: bool) -> None:
    """Standard output gets the token alone, for `TOKEN=$(…)`, or with S3 keys the lines of an environment file."""
    if json:
        print_json(new)
    elif new.s3:
        warn(f"These are the token {new.name}, which is not shown again, and its S3 keys.")
        say(f"GEOBLOB_TOKEN={new.token}")
        say(f"AWS_ACCESS_KEY_ID={new.access_key_id}")
        say(f"AWS_SECRET_ACCESS_KEY={new.secret_access_key}")
    else:
        warn(f"This is the token {new.name}; it is not shown again.")
        say(new.token)
