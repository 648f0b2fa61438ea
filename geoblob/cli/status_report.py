"""Printing a status, and showing a wait for one."""

import time

from rich.text import Text

from geoblob.cli.output import format_time, out, print_table, say, warn
from geoblob.cli.progress import verification_bars
from geoblob.client import Client
from shared.units import count_of, format_duration, format_size
from shared.wire.certainty import PROMOTED, counts_are_current, problem_of, replacement_of
from shared.wire.errors import printable
from shared.wire.failures import NOT_BLOBS
from shared.wire.status import AnyStatus, PrimaryStatus, Role, SecondaryStatus, sites_in

_EXPLAIN_AFTER = 3


def wait_with_bars(client: Client, timeout: float | None = None, secondaries: list[str] | None = None) -> AnyStatus:
    """Wait until all is verified. A problem may keep that from ever ending, so each is reported once."""
    explain_from = time.monotonic() + _EXPLAIN_AFTER
    explained: set[tuple[str, str]] = set()

    def on_status(status: AnyStatus) -> None:
        show(status)
        for site in sites_in(status) if time.monotonic() > explain_from else ():
            for problem in site.problems:
                if (site.name, problem.code) not in explained:
                    explained.add((site.name, problem.code))
                    warn(f"{problem.code}: {problem.message}", f"Waiting, and {printable(site.name)} has a problem. ")

    with verification_bars() as show:
        return client.wait_until_verified(timeout, secondaries=secondaries, on_status=on_status)


def print_status(status: AnyStatus) -> None:
    for site in sites_in(status):
        if site is not status:
            say()
        if promoted := problem_of(site, PROMOTED):
            out.print(Text.assemble((printable(site.name), "bold"), ": ", printable(promoted.message)))
            continue
        out.print(_headline(site))
        if isinstance(site, PrimaryStatus):
            _print_primary(site)
        elif site.types:
            _print_secondary(site)
        for problem in site.problems:
            say(f"{problem.code}: {problem.message}", "red")
        for warning in site.warnings:
            say(f"Warning, {warning.code}: {warning.message}", "yellow")
        if site.unknown_file_count:
            files = count_of(site.unknown_file_count, "file")
            say(f"The store holds {files} that no row knows; `geoblob failures` at that site names them.", "yellow")
            if site.database_restored_at:
                when = format_time(site.database_restored_at)
                say(f"Its database was restored ({when}), so they may be the last copies of later writes.", "yellow")
            else:
                say(NOT_BLOBS, "yellow")


def _headline(site: AnyStatus) -> Text:
    health = ("healthy", "green") if site.healthy else ("unhealthy", "red")
    line = Text.assemble((printable(_name_and_role(site)), "bold"), ": ", health)
    if not counts_are_current(site):
        if isinstance(site, SecondaryStatus) and site.lag_seconds >= 1:
            line.append(f", {format_duration(site.lag_seconds)} behind")
        line.append(", counts as last known" if site.types else ", nothing known")
    elif isinstance(site, SecondaryStatus) and site.in_sync:
        line.append(", in sync")
    elif isinstance(site, SecondaryStatus):
        line.append(f", {format_duration(site.lag_seconds)} behind, {format_size(site.pending_bytes)} to download")
        if site.seconds_left is not None:
            line.append(f" at {format_size(int(site.download_rate))}/s, {format_duration(site.seconds_left)} left")
    if isinstance(site, SecondaryStatus) and site.paused:
        line.append(", paused", "yellow")
    return line


def _name_and_role(site: AnyStatus) -> str:
    if replacement_of(site):
        return f"{site.name} (fenced, no longer the primary)"
    role = f"now the {site.role}" if site.name in set(Role) else site.role
    return site.name if site.name == site.role else f"{site.name} ({role})"


def _print_primary(site: PrimaryStatus) -> None:
    rows = [
        (
            name if type.replication_enabled else f"{name} (not replicated)",
            f"{type.count:,}",
            format_size(type.bytes),
            f"{type.checksum_pending_count:,}",
            _failed(type.checksum_failed_count),
            _share(site, type.checksummed_count, type.checksummed_percentage),
        )
        for name, type in site.types.items()
    ]
    print_table(("type", "blobs", "size", "waiting", "failed", "checksummed"), rows, numbers=True)


def _print_secondary(site: SecondaryStatus) -> None:
    rows = [
        (
            f"{name} ({type.excluded_count:,} excluded)" if type.excluded_count else name,
            f"{type.count:,}",
            format_size(type.bytes),
            f"{type.synced_count:,}",
            _failed(type.failed_count),
            _failed(type.verification_failed_count),
            _share(site, type.verified_count, type.verified_percentage),
        )
        for name, type in site.types.items()
    ]
    print_table(("type", "blobs", "size", "synced", "failed", "damaged", "verified"), rows, numbers=True)


def _failed(count: int) -> Text:
    return Text(f"{count:,}", "bold red" if count else "")


def _share(site: AnyStatus, count: int, percentage: float) -> Text:
    colour = "green" if percentage == 100 else "yellow"
    return Text(f"{count:,} ({percentage:g}%)", colour if counts_are_current(site) else "dim")
