"""Durations and sizes as people type and read them, and times as files have them."""

import re
from datetime import UTC, datetime, timedelta

CHUNK = 2**20
"""How many bytes of a stream are handled at a time."""

_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800, "y": 365 * 86_400}
_BYTES = {"": 1, "b": 1} | {
    letter + suffix: base**power
    for power, letter in enumerate("kmgtp", start=1)
    for suffix, base in (("b", 1000), ("ib", 1024), ("", 1024))
}
_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)
_QUANTITY = re.compile(r"(\d{1,18}(?:\.\d+)?) ?([a-z]*)")


def parse_duration(text: str) -> float:
    """The seconds that a text such as `30s` or `7d` stands for."""
    match = _QUANTITY.fullmatch(text.strip().lower())
    if not match or match[2] not in _SECONDS:
        raise ValueError(f"{text!r} is not a duration such as 30s, 15m, 12h or 7d")
    return float(match[1]) * _SECONDS[match[2]]


def parse_size(text: str) -> int:
    match = _QUANTITY.fullmatch(text.strip().lower())
    if not match or match[2] not in _BYTES:
        raise ValueError(f"{text!r} is not a size such as 512KiB, 10MiB or 2GB")
    return int(float(match[1]) * _BYTES[match[2]])


def format_size(size: int) -> str:
    power = min((size.bit_length() - 1) // 10, 5)
    return f"{size} B" if power <= 0 else f"{size / 1024**power:.1f} {'KMGTP'[power - 1]}iB"


def format_duration(seconds: float) -> str:
    for unit in "dhm":
        if seconds >= 2 * _SECONDS[unit]:
            return f"{seconds / _SECONDS[unit]:.0f}{unit}"
    return f"{seconds:.0f}s"


def exact_duration(seconds: int) -> str:
    return next(f"{seconds // _SECONDS[unit]}{unit}" for unit in "dhms" if not seconds % _SECONDS[unit])


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def from_microseconds(count: int) -> datetime:
    """Exact, which a float of seconds is not."""
    return _EPOCH + count * _MICROSECOND


def to_microseconds(time: datetime) -> int:
    return (time - _EPOCH) // _MICROSECOND


_FIRST_MICROSECOND = to_microseconds(datetime(2, 1, 1, tzinfo=UTC))
_LAST_MICROSECOND = to_microseconds(datetime(9999, 1, 1, tzinfo=UTC)) - 1


def clamp_microseconds(count: int) -> int:
    """The nearest time that a blob can have, which is in the years 2 to 9998. File systems keep wilder ones."""
    if count < _FIRST_MICROSECOND:  # `min` and `max` take four times as long, and a push calls this for each file
        return _FIRST_MICROSECOND
    return count if count < _LAST_MICROSECOND else _LAST_MICROSECOND
