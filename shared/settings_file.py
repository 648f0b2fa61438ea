"""Finding and reading `geoblob.toml`. No error repeats a value, since it may be a secret."""

import re
import stat
import tomllib
from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from shared.environment import expanded
from shared.tokens import read_secret
from shared.wire.errors import GeoblobError
from shared.wire.status import Role

FILE_NAME = "geoblob.toml"
PER_SITE = (
    *("name", "role", "host", "port", "public_url", "tls_"),
    *("database_", "storage", "pair", "primary_url", "site_token"),
)
"""How the names of the settings begin that the two sites of a pair cannot share."""


class Entry(NamedTuple):
    file: Path
    key: str
    """As it is spelled in the file."""
    value: object

    def mistake(self, what: str) -> GeoblobError:
        return GeoblobError("invalid_setting", f"{self.file}: `{self.key[:80]}` {what}.")

    def text(self) -> str:
        if not isinstance(self.value, str):
            raise self.mistake("is not valid: expected text in quotes")
        if not self.value.strip():
            raise self.mistake("is empty. Fill it in, or remove the line")
        if "\0" in self.value:
            raise self.mistake("is not valid: expected text without a NUL")
        return self.value

    def place(self) -> str:
        """An address as it is, or a path, which starts at the file's folder if it is relative."""
        text = self.text()
        return text if "://" in text else str(expanded(text) if text.startswith("~") else self.file.parent / text)

    def secret_in_file(self) -> str:
        path = Path(self.place())
        try:
            return read_secret(path)
        except OSError as error:
            raise self.mistake(f"names a file that cannot be read: {error.strerror}") from None
        except GeoblobError as error:
            raise self.mistake(f"is not valid: {error.detail.removesuffix('.')}") from None


def files_for(folder: Path) -> list[Path]:
    """The files that may hold a site's settings: its pair's, if it is one of a pair, and then its own."""
    pair = folder.parent
    is_paired = folder.name in set(Role) and all((pair / role).is_dir() for role in Role)
    # In a folder such as /tmp, anyone could have put the file there.
    is_trusted = is_paired and not pair.stat().st_mode & stat.S_IWOTH
    return [each / FILE_NAME for each in ((pair, folder) if is_trusted else (folder,))]


def entries_in(file: Path) -> dict[str, Entry]:
    """The file's entries, by the names of their settings. A missing file has none."""
    entries: dict[str, Entry] = {}
    for key, value in _parse(file).items():
        entry, name = Entry(file, key, value), key.lower().replace("-", "_").lstrip("_").removeprefix("geoblob_")
        if isinstance(value, dict):
            raise entry.mistake("is a table. Expected each setting as key = value, under no [heading]")
        if name in entries:
            raise entry.mistake(f"repeats `{entries[name].key}`. Remove one of them")
        entries[name] = entry
    return entries


def unknown(name: str, entry: Entry, known: Collection[str]) -> GeoblobError:
    """The error for a key that is no setting."""
    if name.startswith("aws_"):
        return entry.mistake(f"is not a setting. Expected {name.upper()} as a variable")
    nearest = get_close_matches(name, known, n=1) or [each for each in known if name in each.split("_")]
    advice = f"The nearest is `{nearest[0]}`" if nearest else "docs/configuration.md lists them"
    return entry.mistake(f"is not a setting. {advice}")


def admin_token_for(folder: Path) -> str | None:
    """The admin token that a site's files set, for the commands that talk to it."""
    for entries in map(entries_in, reversed(files_for(folder))):
        if entry := entries.get("admin_token"):
            return entry.text()
        if entry := entries.get("admin_token_file"):
            return entry.secret_in_file()
    return None


def _parse(file: Path) -> dict[str, object]:
    try:
        text = file.read_text(encoding="utf-8-sig")
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except UnicodeError:
        raise GeoblobError("invalid_setting", f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    try:
        return tomllib.loads(text + "\n")
    except tomllib.TOMLDecodeError as error:
        raise _bad_syntax(file, text.rstrip().split("\n"), str(error)) from None


def _bad_syntax(file: Path, lines: list[str], message: str) -> GeoblobError:
    reason, _, where = message.rpartition(" (at ")
    if found := re.match(r"line (\d+)", where):
        number = min(int(found[1]), len(lines))
    else:  # a quote or bracket was left open, and the parser has read on to the end
        number = next((number for number, line in enumerate(lines, 1) if not _is_toml(line)), len(lines))
    # A key has a value after it. A secret that was pasted on a line of its own may end in `=`.
    key = re.match(r"\s*([\w-]{1,40})\s*[=:]\s*[^\s=]", lines[number - 1])
    place = f"{file}, line {number}" + (f", at `{key[1]}`" if key else "")
    if reason.startswith("Cannot overwrite"):
        return GeoblobError("invalid_setting", f"{place}: The key is set twice. Remove one of them.")
    if re.search(r"[^\S \t]", lines[number - 1]):
        reason = "It has a no-break space or the like, as text that is copied from a page may"
    expected = 'Expected key = "text" in straight quotes, key = 123 or key = true'
    return GeoblobError("invalid_setting", f"{place}: {reason}. {expected}.")


def _is_toml(line: str) -> bool:
    try:
        tomllib.loads(line)
    except tomllib.TOMLDecodeError:
        return False
    return True
