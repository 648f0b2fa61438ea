"""Printing. Users' text is never markup, and never carries a control character to the terminal.

rich is imported at its first use, since a listing needs none of it.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from pydantic import BaseModel

from shared.units import format_size
from shared.wire.blobs import Blob
from shared.wire.errors import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

Listed = TypeVar("Listed", bound=Blob)
Model = TypeVar("Model", bound=BaseModel)

_UNLIMITED = 10_000


class _Stream:
    def __init__(self, *, stderr: bool) -> None:
        self._stderr = stderr

    @cached_property
    def _console(self) -> Console:
        from rich.console import Console

        return Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=self._stderr)

    def print(self, text: str | Text, style: str | None = None) -> None:
        self._console.print(text, style=style)


out, err = _Stream(stderr=False), _Stream(stderr=True)


def say(text: str = "", style: str = "") -> None:
    out.print(printable(text), style=style)


def warn(text: str, label: str = "") -> None:
    from rich.text import Text

    err.print(Text.assemble((label, "bold red"), printable(text)))


def print_json(model: BaseModel) -> None:
    print(json.dumps(model.model_dump(mode="json"), indent=2))


def print_result(result: BaseModel, as_json: bool, *lines: str) -> None:
    """Print what a command has done, as JSON or as these lines."""
    if as_json:
        return print_json(result)
    return out.print("\n".join(map(printable, lines)))


def print_json_list(models: Iterable[BaseModel]) -> None:
    """An array, written as it is read."""
    separator = "["
    for model in models:
        print(f"{separator}\n  {json.dumps(model.model_dump(mode='json'))}", end="")
        separator = ","
    print("[]" if separator == "[" else "\n]")


def print_blobs(blobs: Iterable[Listed], details: Callable[[Listed], str], as_json: bool) -> None:
    """A line each, written as they are read: the size, the details and the name."""
    if as_json:
        print_json_list(blobs)
        return
    for blob in blobs:
        print(f"{format_size(blob.size):>10}  {details(blob)}  {printable(f'{blob.type}/{blob.key}')}")


def print_list(
    models: Sequence[Model], as_json: bool, headings: Sequence[str], row: Callable[[Model], Sequence[str | Text]]
) -> None:
    return print_json_list(models) if as_json else print_table(headings, map(row, models))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]], *, numbers: bool = False) -> None:
    """Print rows under headings. With `numbers`, all columns but the first align right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, header_style="dim", pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="right" if numbers and index else "left", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(printable(cell)) if isinstance(cell, str) else cell for cell in row))
    Console(width=_UNLIMITED).print(table)  # a narrow terminal may wrap a line, but never cuts a figure short


def format_time(time: datetime | None) -> str:
    return time.astimezone().strftime("%Y-%m-%d %H:%M:%S") if time else "never"
