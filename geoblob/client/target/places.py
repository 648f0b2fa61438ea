"""Where a blob goes in a user's folder. No such place is outside it, or behind a link."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from shared.files import FileTrouble
from shared.wire.blobs import Blob
from shared.wire.errors import GeoblobError
from shared.wire.files import TOP_OF_TYPE
from shared.wire.keys import key_as_name

Item = TypeVar("Item")


class InTheWay(FileTrouble):
    """Something else stands where a file, or one of its folders, must go."""


class NoFileName(FileTrouble):
    """A key cannot be a path inside the target."""


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise GeoblobError("unwritable_target", f"Cannot make the folder {folder}: {error.strerror}.") from None


def with_clashes(listing: Iterable[Item], key_of: Callable[[Item], str]) -> Iterator[tuple[Item, str | None]]:
    """Each item of a listing, with why it cannot be a file: `x` and `x/y` are both keys, but cannot both be files."""
    leading: list[str] = []  # earlier keys that the current one starts with
    for item in listing:
        current = key_of(item)
        leading = [key for key in leading if current.startswith(key)]
        if clash := next((key for key in leading if current.startswith(f"{key}/")), None):
            yield item, f"Its folder has the name of the blob {clash}. Rename that with `geoblob mv`, or delete it."
        else:
            leading.append(current)
            yield item, None


def stands_for_folder(blob: Blob) -> bool:
    """Whether it is one of the empty blobs, such as `logs/`, that `-a` and S3 tools make for folders."""
    return blob.key.endswith("/") and not blob.size


def name_under(prefix: str, key: str) -> str:
    """The key without the prefix. For the prefix's own folder, that is empty."""
    return key[len(prefix) + 1 :] if prefix else "" if key == TOP_OF_TYPE else key


def folder_for(top: Path, name: str, *, make: bool = True) -> Path:
    """The path of the folder with this name, which is empty or ends in a slash."""
    folder = top
    for segment in segments_of(name.removesuffix("/")) if name else ():
        folder /= segment
        if folder.is_symlink():
            raise InTheWay(f"{folder} is a symbolic link, which could lead out of the target.")
        if not folder.is_dir():
            if folder.exists() and not folder.is_dir():  # another thread may just have made it
                raise InTheWay(f"{folder} is in the way, and is not a folder.")
            if make:
                folder.mkdir(exist_ok=True)
    return folder


def place_for(top: Path, name: str, *, make_folders: bool = True, over_any_file: bool = False) -> Path:
    """The path of the file with this name. With `over_any_file`, only a real folder is in its way."""
    file_name = segments_of(name)[-1]
    target = folder_for(top, name[: name.rfind("/") + 1], make=make_folders) / file_name
    is_free = (
        (target.is_symlink() or not target.is_dir()) if over_any_file else (target.is_file() or not target.exists())
    )
    if not is_free:
        raise InTheWay(f"{target} is in the way, and is not a regular file.")
    return target


def segments_of(name: str) -> list[str]:
    """Split a name into a path's segments. Raises if it could leave its folder, or is another name's alias."""
    segments = key_as_name(name).split("/")
    if not {"", ".", ".."}.isdisjoint(segments) or "\0" in name:  # whatever a site holds, or takes for a key
        raise NoFileName("Its key has an empty, '.' or '..' segment, which could lead out of the target.")
    return segments
