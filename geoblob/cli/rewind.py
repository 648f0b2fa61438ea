"""restore --as-of."""

import shlex
from collections.abc import Iterator
from datetime import UTC, datetime

import typer

from geoblob.cli.connection import connect
from geoblob.cli.options import blobs_named, split_place
from geoblob.cli.output import print_json, say, warn
from geoblob.client import Client
from shared.units import count_of
from shared.wire.errors import GeoblobError
from shared.wire.recovery import Rewound
from shared.wire.versions import PastBlob


def rewind(name: str, recursive: bool, then: datetime, dry_run: bool, as_json: bool) -> None:
    (type, rest), (_, key, prefix) = split_place(name), blobs_named(name, recursive)
    with connect() as client:
        result = client.restore(type, key=key, prefix=prefix, as_of=then, dry_run=dry_run)
        assert isinstance(result, Rewound)
        left_count = result.missing_count + result.conflict_count
        if not (result.count or result.deleted_count or result.unchanged_count or left_count):
            is_folder = key and next(client.versions(type, rest, trash=True), None)
            hint = " To restore what is under it, add --recursive." if is_folder else ""
            raise GeoblobError("not_found", f"{name} had no blob then, and has none now.{hint}")
        result.missing += _further_missing(client, type, rest, then, result)
    if as_json:
        print_json(result)
    else:
        _print(result, type, dry_run)
        if (result.count or result.deleted_count) and not dry_run:
            began = result.began_at.astimezone(UTC).isoformat().replace("+00:00", "Z")
            say(f"To undo it: geoblob restore {shlex.quote(name)}{' --recursive' * recursive} --as-of {began}")
    raise typer.Exit(1 if left_count else 0)


def _further_missing(client: Client, type: str, prefix: str, then: datetime, result: Rewound) -> Iterator[str]:
    """The keys that the answer had no room to name."""
    if result.missing_count > len(result.missing):
        last = result.missing[-1]
        past = client.blobs(type, prefix, as_of=then)
        yield from (blob.key for blob in past if blob.key > last and isinstance(blob, PastBlob) and blob.missing)


def _print(result: Rewound, type: str, dry_run: bool) -> None:
    changes = (("restore", result.restored, result.count), ("delete ", result.deleted, result.deleted_count))
    for action, keys, count in changes if dry_run else ():
        for key in keys:
            say(f"{action}  {type}/{key}")
        if count > len(keys):
            say(f"{action}  and {count - len(keys):,} more")
    for key in result.missing:
        warn(f"{type}/{key}: What it held then has been purged.", "Not restored: ")
    for key in result.conflicts:
        warn(f"{type}/{key}: It was written while a clock was ahead. Restore a version by --id.", "Left alone: ")
    restored, deleted = count_of(result.count, "blob"), count_of(result.deleted_count, "later one")
    done = f"Would restore {restored} and delete {deleted}" if dry_run else f"Restored {restored} and deleted {deleted}"
    say(f"{done}; {result.unchanged_count:,} unchanged, {result.missing_count:,} missing.")
    if result.missing_count:
        say("A secondary may still have the missing ones. Try `geoblob pull --local --as-of` there.")
