"""The last day's lag and downloads, as lines."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from shared.db.engine import AnyRow
from shared.db.samples import SPAN, STEP
from shared.units import format_duration, format_size

WIDTH, HEIGHT = SPAN // STEP, 100

Series = Mapping[int, float]
"""Values by how many steps ago they were."""


class Chart(NamedTuple):
    title: str
    top: str
    """The value at the chart's upper edge."""
    paths: dict[str, str]
    """By site."""


def charts_of(samples: Sequence[AnyRow], sites: Sequence[str]) -> list[Chart]:
    rows = {name: {int(row.steps_ago): row for row in samples if row.site == name} for name in sites}
    if not any(rows.values()):
        return []
    lags = {name: {ago: row.lag_seconds for ago, row in steps.items()} for name, steps in rows.items()}
    rates = {name: {ago: _rate(row, steps.get(ago + 1)) for ago, row in steps.items()} for name, steps in rows.items()}
    return [
        _chart("Longest lag", lags, 10, format_duration),
        _chart("Download rate", rates, 1024, lambda rate: f"{format_size(int(rate))}/s"),
    ]


def _rate(row: AnyRow, before: AnyRow | None) -> float:
    """A step's bytes a second. It is never negative, though a restored database may have set the total back."""
    return float(max(row.last_bytes - (before.last_bytes if before else row.first_bytes), 0) / STEP.total_seconds())


def _chart(title: str, by_site: Mapping[str, Series], least: float, in_words: Callable[[float], str]) -> Chart:
    top = max(least, *(value for series in by_site.values() for value in series.values()))
    return Chart(title, in_words(top), {name: _path(series, top) for name, series in by_site.items()})


def _path(series: Series, top: float) -> str:
    """A level for each step. Where nothing was recorded there is a gap, and not a zero."""
    parts = []
    for ago in sorted(series, reverse=True):
        y = round(HEIGHT * (1 - series[ago] / top), 1)
        parts.append(f"V{y}h1" if ago + 1 in series else f"M{WIDTH - 1 - ago} {y}h1")
    return "".join(parts)
