"""Progress bars, on standard error and only if that is a terminal. Their imports wait until one is shown."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from shared.units import count_of
from shared.wire.errors import GeoblobError, printable
from shared.wire.status import AnyStatus, PrimaryStatus, sites_in

if TYPE_CHECKING:
    from rich import progress as bars

    from geoblob.client.transfer import Progress
    from shared.wire.audits import SitePart


def _display(*figures: bars.ProgressColumn) -> bars.Progress:
    from rich import progress as bars
    from rich.console import Console

    columns = (bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), *figures)
    return bars.Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())


@contextmanager
def transfer_bar(verb: str) -> Iterator[Progress]:
    from rich import progress as bars

    from geoblob.client.transfer import Progress

    with _display(
        bars.DownloadColumn(binary_units=True), bars.TransferSpeedColumn(), bars.TimeElapsedColumn()
    ) as display:
        task = display.add_task(verb, total=None)

        class Bar(Progress):
            files = size = 0

            def found(self, size: int) -> None:
                self.files += 1
                self.size += size
                display.update(task, total=self.size, description=f"{verb} {count_of(self.files, 'file')}")

            def moved(self, size: int) -> None:
                display.advance(task, size)

            def retrying(self, error: GeoblobError) -> None:
                display.update(task, description=f"{verb}, after trying again ({printable(error.code)})")

            def waiting(self, secondaries: int) -> None:
                who = "a secondary" if secondaries == 1 else f"{secondaries} secondaries"
                display.update(task, description=f"Waiting for {who}; a paused or excluding one never counts")

        yield Progress() if display.disable else Bar()


@contextmanager
def verification_bars() -> Iterator[Callable[[AnyStatus], None]]:
    """Yields the function that shows a new status."""
    from rich import progress as bars

    with _display(bars.MofNCompleteColumn(), bars.TextColumn("{task.fields[note]}", "red", markup=False)) as display:
        tasks: dict[str, bars.TaskID] = {}

        def show(status: AnyStatus) -> None:
            for site in sites_in(status):
                note = printable(", ".join(problem.code for problem in site.problems))
                if isinstance(site, PrimaryStatus):
                    done = {"checksummed": sum(type.checksummed_count for type in site.types.values())}
                else:
                    done = {"synced": sum(type.synced_count for type in site.types.values())}
                    done["verified"] = sum(type.verified_count for type in site.types.values())
                total = sum(type.count for type in site.types.values())
                for step, completed in done.items():
                    if (label := f"{printable(site.name)} {step}") not in tasks:
                        tasks[label] = display.add_task(label, note="")
                    display.update(tasks[label], total=total, completed=completed, note=note)

        yield show


@contextmanager
def recheck_bar() -> Iterator[Callable[[AnyStatus], None]]:
    from rich import progress as bars

    with _display(bars.MofNCompleteColumn()) as display:
        task = display.add_task("Verifying", total=None)
        most = 0

        def show(status: AnyStatus) -> None:
            nonlocal most
            left = sum(type.rechecking_count for type in status.types.values())
            most = max(most, left)
            display.update(task, total=most, completed=most - left)

        yield show


@contextmanager
def site_bars() -> Iterator[Callable[[SitePart, int, int | None], None]]:
    """Yields the function that shows how many blobs a site has done in an audit or a reverify, and of how many."""
    from rich import progress as bars

    with _display(bars.MofNCompleteColumn(), bars.TextColumn("{task.fields[note]}", markup=False)) as display:
        tasks: dict[str, bars.TaskID] = {}

        def show(site: SitePart, done: int, total: int | None) -> None:
            if site.name not in tasks:
                tasks[site.name] = display.add_task(printable(site.name), total=None, note="")
            display.update(tasks[site.name], completed=done, total=total, note=printable(site.trouble or site.state))

        yield show
