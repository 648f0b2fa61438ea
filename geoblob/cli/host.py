"""serve, service, migrate, check and secrets. They import the services late, so that other commands start quickly."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from geoblob.cli.location import CaFile, LocatedCommand, SiteToken, settings_in, text_option
from geoblob.cli.options import Json, options_of
from geoblob.cli.output import print_list, print_result, warn
from geoblob.host.children import interrupt_on_termination
from shared.tokens import secret_in

app = typer.Typer(rich_help_panel="Running a site")


def _serving(
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="What to call a primary. `sites add` names a secondary."),
    ] = None,
    host: Annotated[str | None, text_option("ADDRESS", "Where to listen. Default: 127.0.0.1.")] = None,
    port: Annotated[int | None, typer.Option(help="Default: 8470 for a primary, 8471 for a secondary.")] = None,
    workers: Annotated[int | None, typer.Option(metavar="N", help="How many processes serve. Default: 1.")] = None,
    admin_token: Annotated[str | None, text_option("TOKEN", "Default: a random one, kept in DIR/admin-token.")] = None,
    primary_url: Annotated[str | None, text_option("URL", "On a secondary: its primary. It is remembered.")] = None,
    site_token: SiteToken = None,
    pair: Annotated[
        str | None, text_option("NAME", "On a primary: register this secondary, with --site-token.")
    ] = None,
    lease: Annotated[str | None, text_option("DURATION", "How long a dead worker's claim lasts. Default: 30s.")] = None,
    trash_retention: Annotated[str | None, text_option("DURATION", "How long deleted blobs stay. Default: 7d.")] = None,
    reverify_every: Annotated[str | None, text_option("DURATION", "How often each blob is read. Default: 30d.")] = None,
    backup_to: Annotated[
        str | None, text_option("PLACE", "Back the database up to this folder or s3://BUCKET/PREFIX, on a schedule.")
    ] = None,
    backup_every: Annotated[str | None, text_option("DURATION", "How often. Default: 1d.")] = None,
    public_url: Annotated[str | None, text_option("URL", "The address by which others reach this site.")] = None,
    s3_domain: Annotated[str | None, text_option("DOMAIN", "Also serve each S3 bucket as BUCKET.DOMAIN.")] = None,
    forward_writes: Annotated[
        bool | None, typer.Option("--forward-writes", help="As a secondary, pass REST's writes on to the primary.")
    ] = None,
    tls_cert: Annotated[str | None, text_option("FILE", "Serve https with this certificate chain, in PEM.")] = None,
    tls_key: Annotated[str | None, text_option("FILE", "Its private key.")] = None,
    ca_file: CaFile = None,
    log_format: Annotated[str | None, text_option("text|json", "Default: text.")] = None,
    no_migrate: Annotated[bool | None, typer.Option("--no-migrate", help="Refuse an old schema.")] = None,
) -> None: ...


class _ServingCommand(LocatedCommand):
    setting_options = (*LocatedCommand.setting_options, *options_of(_serving))


@app.command(
    cls=_ServingCommand,
    epilog="Every option is also a variable, and a key of DIR/geoblob.toml: "
    "--database-url is `GEOBLOB_DATABASE_URL` and `database_url`.",
)
def serve(context: typer.Context) -> None:
    """Run a site, until Ctrl-C."""
    interrupt_on_termination()
    with suppress(KeyboardInterrupt):
        from geoblob.host.serve import serve

        serve(settings_in(context))


@app.command(cls=_ServingCommand, epilog="Save it as /etc/systemd/system/geoblob.service.")
def service(context: typer.Context) -> None:
    """Print a systemd unit that runs the site, as `serve` would with these options."""
    from geoblob.host.systemd import unit_for

    unit = unit_for(settings_in(context))
    print(unit.text, end="")
    if unit.secrets:
        advice = (
            "Put them in /etc/default/geoblob (named as the unit is), with mode 0600. It starts only with that file."
        )
        warn(f"The unit leaves out these secrets: {', '.join(unit.secrets)}. {advice}", "Note: ")
    if unit.lacks_role:
        warn("This is a new site, so it needs a role. Set `role` in its geoblob.toml, or give --role.", "Note: ")


@app.command(cls=LocatedCommand)
def migrate(
    context: typer.Context,
    to: Annotated[str, text_option("REVISION", "A revision, `head`, or `base` to drop every table.")] = "head",
    json: Json = False,
) -> None:
    """Upgrade or downgrade a site's database."""
    from geoblob.offline.migrate import migrate

    settings = settings_in(context)
    if to == "base" and sys.stdin.isatty():
        typer.confirm("This drops the site's tables, with the name and checksum of every blob. Go on?", abort=True)
    interrupt_on_termination()
    done = migrate(settings, to)
    move = "is already at" if done.before == done.after else f"went from {done.before} to"
    print_result(done, json, f"The {done.role}'s database {move} {done.after}.")


@app.command(cls=LocatedCommand)
def check(context: typer.Context, site_token: SiteToken = None, ca_file: CaFile = None, json: Json = False) -> None:
    """Diagnose a site, running or not: its database, store, primary and clock. Exits with 1 if something is wrong."""
    from geoblob.offline.check import check

    interrupt_on_termination()
    findings = check(settings_in(context))
    marks = {True: Text("ok", "green"), False: Text("FAILED", "bold red")}
    print_list(findings, json, ("site", "check", "", ""), lambda it: (it.site, it.check, marks[it.ok], it.message))
    raise typer.Exit(0 if all(found.ok for found in findings) else 1)


@app.command()
def secrets(files: Annotated[list[Path], typer.Argument(metavar="FILE...")]) -> None:
    """Write a random secret, with mode 0600, into each of these files that does not exist yet."""
    for file in files:
        secret_in(file)
