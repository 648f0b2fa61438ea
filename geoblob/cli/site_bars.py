"""A progress bar for each site's part in an audit or a reverify."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars

from geoblob.cli.progress import _display
from shared.wire.audits import SitePart
from shared.wire.errors import printable


@contextmanager
def site_bars() -> Iterator[Callable[[SitePart, int, int | None], None]]:
    """Yields the function that shows how many blobs a site has done, and of how many."""
    with _display(bars.MofNCompleteColumn(), bars.TextColumn("{task.fields[note]}", markup=False)) as display:
        tasks: dict[str, bars.TaskID] = {}

        def show(site: SitePart, done: int, total: int | None) -> None:
            if site.name not in tasks:
                tasks[site.name] = display.add_task(printable(site.name), total=None, note="")
            display.update(tasks[site.name], completed=done, total=total, note=printable(site.trouble or site.state))

        yield show
