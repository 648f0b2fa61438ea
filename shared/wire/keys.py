"""The rules for keys, prefixes and names."""

import os
import re
from typing import Annotated

from pydantic import AfterValidator

from shared.wire.errors import GeoblobError

MAX_KEY_BYTES = 1024
TYPE_NAME = r"^[a-z0-9][a-z0-9_.-]{0,62}$"
SITE_NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$"
CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def check_any_key(key: str) -> str:
    """The rule for every key that a site may hold. S3 writes keys such as `dir/` and `a//b`."""
    try:
        size = len(key.encode())
    except UnicodeEncodeError:
        raise GeoblobError("invalid_key", "A key must be valid UTF-8.") from None
    if not 1 <= size <= MAX_KEY_BYTES:
        raise GeoblobError("invalid_key", f"A key must be 1 to {MAX_KEY_BYTES} bytes long, not {size}.")
    if "\0" in key:
        raise GeoblobError("invalid_key", "A key must not hold the control character NUL.")
    return key


def check_key(key: str) -> str:
    """The rule for keys that are written through REST, each of which can be a file's path."""
    if CONTROL_CHARACTER.search(check_any_key(key)):
        raise GeoblobError("invalid_key", "A key must not hold a control character.")
    if not {"", ".", ".."}.isdisjoint(key.split("/")):
        raise GeoblobError("invalid_key", "A key must not have an empty, '.' or '..' segment.")
    return key


def check_prefix(prefix: str) -> str:
    """Return the prefix without its optional last slash. The empty prefix matches every key."""
    return prefix and check_key(prefix.removesuffix("/"))


def is_under(key: str, prefix: str) -> bool:
    """Whether a key lies under a prefix of whole segments: `a/b` has `a/b` and `a/b/c`, but not `a/bc`."""
    return not prefix or f"{key}/".startswith(f"{prefix}/")


def join_key(prefix: str, name: str) -> str:
    return check_key(f"{prefix}/{name}" if prefix else name)


def name_as_key(name: str) -> str:
    """A file name's bytes, read as UTF-8 whatever the locale. `check_key` refuses the result if they are not."""
    return os.fsencode(name).decode("utf-8", "surrogateescape")


def key_as_name(key: str) -> str:
    """The file name whose bytes are the key's UTF-8, whatever the locale."""
    return os.fsdecode(key.encode("utf-8", "surrogateescape"))


def canonical_type(name: str) -> str:
    """The name under which a type is recorded. `-` and `_` are the same, since a bucket's name cannot have `_`."""
    return name.replace("-", "_")


TypeRef = Annotated[str, AfterValidator(canonical_type)]
"""A type's name in a request, spelled either way."""


def check_type_name(name: str) -> str:
    if not re.fullmatch(TYPE_NAME, name):
        detail = f"{name[:80]!r} cannot name a type: use up to 63 of a-z, 0-9 and _.-, starting with no sign."
        raise GeoblobError("invalid_request", detail)
    return canonical_type(name)


def check_site_name(name: str) -> str:
    if not re.fullmatch(SITE_NAME, name):
        detail = f"{name[:80]!r} cannot name a site: use up to 63 letters, digits and _.-, starting with no sign."
        raise GeoblobError("invalid_request", detail)
    return name
