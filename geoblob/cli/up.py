"""up."""

import os
import shlex
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from geoblob.cli.output import say, warn
from geoblob.cli.progress import transfer_bar
from geoblob.cli.status_report import print_status, wait_with_bars
from geoblob.cli.transfer_report import print_report
from geoblob.host.children import interrupt_on_termination
from geoblob.host.pair import PairedSite, running_pair
from shared.environment import default_dir, secret_from_environment
from shared.settings_file import FILE_NAME
from shared.site_files import refuse_site_files
from shared.wire.errors import GeoblobError
from shared.wire.status import Role

app = typer.Typer(rich_help_panel="Running a site")


class _Up(TyperCommand):
    """Ignores the `GEOBLOB_PRIMARY_PORT=tcp://…` that Kubernetes sets for a Service named geoblob-primary."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for variable in ("GEOBLOB_PRIMARY_PORT", "GEOBLOB_SECONDARY_PORT"):
            if os.environ.get(variable, "").startswith("tcp://"):
                del os.environ[variable]
        return super().parse_args(ctx, args)


@app.command(cls=_Up)
def up(
    dir: Annotated[
        Path | None, typer.Option(envvar="GEOBLOB_DIR", help="Where both sites live. Default: ~/.local/share/geoblob.")
    ] = None,
    primary_port: Annotated[int | None, typer.Option(envvar="GEOBLOB_PRIMARY_PORT", help="Default: 8470.")] = None,
    secondary_port: Annotated[int | None, typer.Option(envvar="GEOBLOB_SECONDARY_PORT", help="Default: 8471.")] = None,
    push: Annotated[
        Path | None,
        typer.Option(
            envvar="GEOBLOB_PUSH", metavar="FOLDER", help="Upload this as type `upload`, and watch it replicate."
        ),
    ] = None,
) -> None:
    """Run a paired primary and secondary on this machine, until Ctrl-C."""
    from shared.settings import Settings

    settings = Settings.load(dir=dir, primary_port=primary_port, secondary_port=secondary_port, push=push)
    if (push := settings.push) and not push.exists():
        raise GeoblobError("unreadable_source", f"There is no folder {push} to push.")
    if push:
        refuse_site_files(str(push))
    interrupt_on_termination()
    with suppress(KeyboardInterrupt), running_pair(settings) as (primary, secondary):
        _introduce(settings.dir, primary, secondary)
        if push:
            _push_and_watch(primary, secondary, push)
        say("Running. Ctrl-C stops both sites; their data stays.", "bold")
        _outlast(primary, secondary)


def _introduce(base: Path, primary: PairedSite, secondary: PairedSite) -> None:
    for role, site in zip(Role, (primary, secondary), strict=True):
        name = "" if site.role == role else f"named {site.role}; "
        say(f"{role:<9}  {site.url}  ({name}dashboard; API at /docs; process {site.process.pid})")
    say(f"{'data':<9}  {base}")
    say()
    token = f"$(cat {shlex.quote(str(primary.folder.admin_token))})"
    if secret_from_environment("admin_token"):
        token = "$GEOBLOB_ADMIN_TOKEN" if os.environ.get("GEOBLOB_ADMIN_TOKEN") else "$(cat $GEOBLOB_ADMIN_TOKEN_FILE)"
    elif primary.given_token:
        token = "$TOKEN"
        say(f"To sign in to a dashboard, and as TOKEN below, use the admin token that {FILE_NAME} sets.")
    else:
        say(f"To sign in to a dashboard, use the token in {primary.folder.admin_token}")
    say("In another terminal, try:")
    say(f'  curl -H "Authorization: Bearer {token}" {primary.url}/api/v1/status')
    say(f"  {'' if base == default_dir() else f'GEOBLOB_DIR={shlex.quote(str(base))} '}geoblob status")
    say()


def _push_and_watch(primary: PairedSite, secondary: PairedSite, folder: Path) -> None:
    with secondary.client() as client:
        name = client.status().name
    with primary.client() as client:
        with transfer_bar("Pushing") as progress:
            report = client.push(folder, "upload", progress=progress)
        print_report(report, "Pushed")
        say()
        print_status(wait_with_bars(client, secondaries=[name]))
        say()


def _outlast(*sites: PairedSite) -> None:
    """Keep running while either site does, as each would on a machine of its own."""
    running = list(sites)
    while running:
        time.sleep(0.2)
        for site in [site for site in running if site.process.poll() is not None]:
            running.remove(site)
            warn(f"The site named {site.role} has stopped; its log is {site.folder.log}.")
    raise typer.Exit(1)
