"""Options and arguments that several commands take."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, NamedTuple

import typer

from geoblob.cli.completion import blob_names
from geoblob.client import Client
from shared.units import parse_duration
from shared.wire import access
from shared.wire.errors import GeoblobError
from shared.wire.keys import check_type_name


def blob_argument(metavar: str, help: str | None = None) -> Any:
    """An argument that the shell completes with the site's types, folders and keys."""
    return typer.Argument(metavar=metavar, help=help, autocompletion=blob_names)


Name = Annotated[str, typer.Argument(metavar="NAME")]
Overlap = Annotated[str, typer.Option(metavar="DURATION", help="How long the old token still works.")]
DEFAULT_OVERLAP = f"{access.DEFAULT_OVERLAP // 86_400}d"
Timeout = Annotated[str | None, typer.Option(metavar="DURATION", help="Give up waiting after this long.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Key = Annotated[str, blob_argument("TYPE/KEY")]
Place = Annotated[str, blob_argument("TYPE[/PREFIX]", "For example `upload` or `job_artifact/build-17`.")]
Places = Annotated[str | None, blob_argument("[TYPE[/PREFIX]]", "Default: every type.")]
Names = Annotated[str | None, blob_argument("[TYPE/KEY]", "Default: every blob.")]
Everything = Annotated[bool, typer.Option("--all", help="Every blob.")]
AsOf = Annotated[str | None, typer.Option(metavar="TIME", help="As it was at this time, or so long ago, like 2h.")]
Archive = Annotated[
    bool, typer.Option("--archive", "-a", help="Also symbolic and hard links, folders, owners and set-id bits.")
]
Exclude = Annotated[
    list[str] | None, typer.Option(metavar="GLOB", help="Leave out what matches, as rsync does. It may repeat.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", "-n", help="List what would be done.")]
Bypass = Annotated[bool, typer.Option("--bypass-governance", help="As an admin, override a governance lock.")]
Recursive = Annotated[bool, typer.Option("--recursive", "-r", help="Take the name as a prefix.")]


class Named(NamedTuple):
    type: str | None = None
    key: str | None = None
    prefix: str | None = None


def blobs_named(name: str | None, recursive: bool) -> Named:
    """The blobs that a name stands for: one exact key unless `recursive`, so a slip cannot reach a folder."""
    if name is None:
        return Named()
    type, rest = split_place(name)
    if recursive:
        return Named(type, prefix=rest)
    if not rest or rest.endswith("/"):
        raise GeoblobError("invalid_setting", f"{name} is not TYPE/KEY. For all that is under it, add --recursive.")
    return Named(type, key=rest)


def moment(text: str | None, flag: str, *, ahead: bool = False) -> datetime | None:
    """A time, in this machine's zone unless it names one, or a duration that means so long ago, or `ahead`."""
    if text is None:
        return None
    try:
        if not text.strip().isdigit():  # 20261225 could be either
            with suppress(ValueError):
                return datetime.now(UTC) + (1 if ahead else -1) * timedelta(seconds=parse_duration(text))
            return _in_a_zone(datetime.fromisoformat(re.sub(r" ?(UTC|GMT)$", "Z", text.strip().upper())), flag)
    except (ValueError, OverflowError):
        pass
    raise GeoblobError(
        "invalid_setting", f"{flag} is not valid: give a time like 2026-01-05T10:00, or a duration like 2h."
    )


def _in_a_zone(time: datetime, flag: str) -> datetime:
    if not time.tzinfo and time.timestamp() != time.replace(fold=1).timestamp():
        raise GeoblobError("invalid_setting", f"{flag} falls in a change of the clocks. Add its offset, as in +02:00.")
    return time.astimezone()


def split_place(place: str) -> tuple[str, str]:
    type, _, rest = place.partition("/")
    try:
        return check_type_name(type), rest
    except GeoblobError as error:
        raise GeoblobError("invalid_setting", f"Expected TYPE or TYPE/…, but {error.detail}") from None


def split_place_if_given(place: str | None) -> tuple[str | None, str]:
    return split_place(place) if place else (None, "")


def seconds(text: str | None, flag: str) -> float | None:
    try:
        return None if text is None else parse_duration(text)
    except ValueError as error:
        raise GeoblobError("invalid_setting", f"{flag} is not valid: {error}.") from None


def wait_limit(timeout: str | None, wait: int) -> float | None:
    if timeout is not None and not wait:
        raise GeoblobError("invalid_setting", "--timeout goes with --wait.")
    return seconds(timeout, "--timeout")


def places_in(client: Client, place: str | None) -> list[tuple[str, str]]:
    return [split_place(place)] if place else [(type.name, "") for type in client.types()]


def options_of(template: Callable[..., None]) -> list[Any]:
    """The options that typer makes of this function's parameters, for adding to other commands."""
    holder = typer.Typer(add_completion=False)
    holder.command()(template)
    return typer.main.get_command(holder).params
