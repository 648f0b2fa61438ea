"""Telling a site's own files from the user's, so that no command copies or deletes its secrets, database or store.

A site is known by what its folder holds, not by its path. So any site is found, also through a link or a mount.
"""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from shared.wire.errors import GeoblobError

_STORE_SIGNS = {"geoblob-store.json": rb'\{.*"site_id"'}
_SECRET = rb"geoblob_[0-9a-f]{48}$"
_SITE_SIGNS = {"role": rb"(primary|secondary) \d+$", "postgres-password": _SECRET}
_TOKENS = {"admin-token", "site-token"}  # people copy these, so they do not show that a folder is a site's
_SIGNS = {*_STORE_SIGNS, *_SITE_SIGNS, *_TOKENS}
_IN_A_SITE_FOLDER = {
    *_SITE_SIGNS,
    *_TOKENS,
    *("blobs", "storage", "url", "serve.log", "metrics", "geoblob.toml"),
    *("postgres", "postgres.new", "postgres.lock", "postgres.log"),
}


def site_files_among(folder: str, names: Collection[str]) -> set[str]:
    """Which of a folder's entries are a site's: all in a store, and in a site's folder those that geoblob makes."""
    return set() if _SIGNS.isdisjoint(names) else _site_files(Path(folder), names)


def is_site_file(path: str) -> bool:
    """Whether this entry of its folder is a site's."""
    return bool(_site_files(Path(path).parent, [os.path.basename(path)]))


def refuse_site_files(path: str) -> None:
    """Raise if `path` is a store or one of a site's own files, or lies inside one."""
    inner = Path(os.path.realpath(path))
    if _shows(inner, _STORE_SIGNS) or any(_site_files(each.parent, [each.name]) for each in (inner, *inner.parents)):
        detail = f"{path} overlaps the own files of a geoblob site. To copy a site, see `geoblob backup` and `export`."
        raise GeoblobError("invalid_setting", detail)


def _site_files(folder: Path, names: Collection[str]) -> set[str]:
    if _shows(folder, _STORE_SIGNS):
        return set(names)
    if _shows(folder, _SITE_SIGNS):
        return _IN_A_SITE_FOLDER.intersection(names)
    return {name for name in _TOKENS.intersection(names) if _shows(folder, {name: _SECRET})}


def _shows(folder: Path, signs: dict[str, bytes]) -> bool:
    """Whether the folder has one of these files, with content that starts as geoblob writes it."""
    for name, start in signs.items():
        if os.path.isfile(folder / name):
            with suppress(OSError), open(folder / name, "rb") as file:
                if re.match(start, file.read(1024), re.DOTALL):
                    return True
    return False
