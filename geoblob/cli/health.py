"""status."""

from typing import Annotated

import typer

from geoblob.cli.connection import SiteCommands, connect
from geoblob.cli.options import Json, Timeout, seconds, wait_limit
from geoblob.cli.output import print_json
from geoblob.cli.status_report import print_status, wait_with_bars
from shared.units import format_duration
from shared.wire.errors import GeoblobError
from shared.wire.status import AnyStatus, SecondaryStatus, sites_in

app = SiteCommands(rich_help_panel="Health")


@app.command()
def status(
    wait: Annotated[bool, typer.Option("--wait", help="First wait until all that is written is verified.")] = False,
    timeout: Timeout = None,
    max_lag: Annotated[str | None, typer.Option(metavar="DURATION", help="Exit with 1 if a site lags more.")] = None,
    json: Json = False,
) -> None:
    """Show counts per type for this site and its secondaries. Exits with 1 if one of them is unhealthy."""
    limit = wait_limit(timeout, wait)
    lag_limit = seconds(max_lag, "--max-lag")
    show = print_json if json else print_status
    with connect() as client:
        try:
            current = wait_with_bars(client, limit) if wait else client.status()
        except GeoblobError as error:
            if error.code == "timeout":
                show(client.status())
            raise
    show(current)
    if lag_limit is not None:
        _require_lag_within(current, lag_limit)
    raise typer.Exit(0 if all(site.healthy for site in sites_in(current)) else 1)


def _require_lag_within(status: AnyStatus, limit: float) -> None:
    secondaries = [site for site in sites_in(status) if isinstance(site, SecondaryStatus)]
    if not secondaries:
        raise GeoblobError("lagging", "There is no secondary, so nothing is being copied.")
    if behind := [
        f"{site.name} is {format_duration(site.lag_seconds)} behind" for site in secondaries if site.lag_seconds > limit
    ]:
        raise GeoblobError("lagging", f"{', '.join(behind)}.")
