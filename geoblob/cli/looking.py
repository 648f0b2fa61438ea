"""ls, du and stat."""

from collections.abc import Iterable, Iterator
from typing import Annotated

import typer

from geoblob.cli.connection import SiteCommands, connect
from geoblob.cli.options import AsOf, Json, Key, Places, moment, places_in, split_place
from geoblob.cli.output import format_time, print_blobs, print_json, print_json_list
from shared.units import count_of, format_size
from shared.wire.blobs import Blob
from shared.wire.errors import GeoblobError, printable
from shared.wire.folders import FolderEntry, Stat, Usage
from shared.wire.versions import PastBlob

app = SiteCommands(rich_help_panel="Blobs")


@app.command()
def ls(
    place: Places = None,
    folders: Annotated[
        bool, typer.Option("--folders", "-d", help="One level only: each folder in it is one line.")
    ] = False,
    as_of: AsOf = None,
    json: Json = False,
) -> None:
    """List blobs: size, time of upload, start of the SHA-256, and name."""
    then = moment(as_of, "--as-of")
    if folders and then:
        raise GeoblobError("invalid_setting", "--folders shows only the present, so it does not go with --as-of.")
    with connect() as client:
        if folders:
            types = () if place else client.types()
            tops = (FolderEntry(type=type.name, key="", blob=None) for type in types)
            return _print_entries(client.folder(*split_place(place)) if place else tops, json)
        listings = (client.blobs(type, prefix, as_of=then) for type, prefix in places_in(client, place))
        return print_blobs((blob for listing in listings for blob in listing), _details, json)


def _details(blob: Blob) -> str:
    is_missing = isinstance(blob, PastBlob) and blob.missing
    return f"{format_time(blob.created_at)}  {'(missing)' if is_missing else blob.sha256[:12]:<12}"


def _print_entries(entries: Iterable[FolderEntry], as_json: bool) -> None:
    if as_json:
        print_json_list(entries)
        return
    for entry in entries:
        if entry.blob:
            print_blobs([entry.blob], _details, as_json=False)
        else:
            print(f"{'folder':>10}  {'':33}  {printable(f'{entry.type}/{entry.key}')}")


@app.command()
def du(
    place: Places = None,
    summarize: Annotated[bool, typer.Option("--summarize", "-s", help="Only the total.")] = False,
    json: Json = False,
) -> None:
    """Add up the live blobs under a prefix, and in each folder there. Versions and the trash are left out."""
    limit = 10_000 if place and not summarize else 0
    with connect() as client:
        usages = [client.usage(type, prefix, limit=limit) for type, prefix in places_in(client, place)]
    if json:
        return print_json(usages[0]) if place else print_json_list(usages)
    for usage in usages if place or not summarize else ():
        print(*_usage_lines(usage, limit), sep="\n")
    if not place:
        print(_usage_line(sum(usage.bytes for usage in usages), sum(usage.count for usage in usages), "in all"))
    return None


def _usage_lines(usage: Usage, limit: int) -> Iterator[str]:
    yield from (_usage_line(folder.bytes, folder.count, f"{usage.type}/{folder.prefix}") for folder in usage.folders)
    if limit and usage.folder_count > limit:
        yield f"{'':29}  and {count_of(usage.folder_count - limit, 'more folder')}"
    yield _usage_line(usage.bytes, usage.count, f"{usage.type}/{usage.prefix}".removesuffix("/"))


def _usage_line(size: int, count: int, name: str) -> str:
    return f"{format_size(size):>10}  {count:>11,} {'blob' if count == 1 else 'blobs':<5}  {printable(name)}"


@app.command()
def stat(name: Key, json: Json = False) -> None:
    """Show all about one blob: its description, its lock, and when this site last verified its copy."""
    type, key = split_place(name)
    is_a_folder = f"{name} is a folder. See `geoblob du` or `geoblob ls --folders`."
    if not key or key.endswith("/"):
        raise GeoblobError("invalid_setting", is_a_folder)
    with connect() as client:
        try:
            blob = client.stat(type, key)
        except GeoblobError as error:
            if error.code == "not_found" and next(client.blobs(type, key), None):
                raise GeoblobError(error.code, is_a_folder) from None
            raise
    if json:
        print_json(blob)
        return
    for label, value in _facts(blob):
        print(f"{label:<13} {printable(value)}")


def _facts(blob: Stat) -> Iterator[tuple[str, str]]:
    yield "name", f"{blob.type}/{blob.key}"
    yield "size", f"{format_size(blob.size)} ({count_of(blob.size, 'byte')})"
    yield "sha256", blob.sha256
    yield "id", str(blob.id)
    yield "content type", blob.content_type
    yield "uploaded", f"{format_time(blob.created_at)} by {blob.created_by}"
    if blob.modified_at:
        yield "modified", format_time(blob.modified_at)
    if file := blob.attributes.get("file"):
        yield "mode", f"{file['mode']:04o} {file.get('kind', 'file')}"
        if "uid" in file:
            yield "owner", f"{file.get('user', file['uid'])}:{file.get('group', file.get('gid', ''))}"
    yield from (("metadata", f"{name}={value}") for name, value in blob.metadata.items())
    yield from (("header", f"{name}={value}") for name, value in blob.attributes.get("headers", {}).items())
    yield from (("tag", f"{name}={value}") for name, value in blob.attributes.get("tags", {}).items())
    if blob.retain_until:
        yield "lock", f"{blob.lock_mode} until {format_time(blob.retain_until)}"
    if blob.legal_hold:
        yield "lock", "legal hold"
    failure = blob.verification_failure
    yield "verified here", f"failed: {failure}" if failure else format_time(blob.verified_at)
