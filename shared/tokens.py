"""Making, hashing and finding tokens."""

import hashlib
import hmac
import os
import secrets
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from shared.wire.errors import GeoblobError
from shared.wire.keys import CONTROL_CHARACTER

Holder = TypeVar("Holder")


def new_token() -> str:
    # The prefix lets secret scanners spot a token, and keeps it from looking like a flag.
    return f"geoblob_{secrets.token_hex(24)}"


def hash_token(token: str) -> str:
    """A fast hash is enough: there is no dictionary of 192-bit random values."""
    return hashlib.sha256(token.encode()).hexdigest()


def holder_of(token: str, known: Iterable[tuple[Holder, str]]) -> Holder | None:
    """Whom the token's hash goes with among `known` holders and hashes, compared in constant time."""
    presented = hash_token(token)
    matches = [name for name, token_hash in known if hmac.compare_digest(presented, token_hash)]
    return matches[0] if matches else None


def read_secret(path: Path) -> str:
    """The one line in this file. An empty file is an error, or a default secret would be used in its place."""
    try:
        secret = path.read_text(encoding="utf-8-sig").strip()
    except UnicodeError:
        raise GeoblobError("invalid_setting", f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if not secret:
        raise GeoblobError("invalid_setting", f"{path} is empty, but should hold a secret.")
    if CONTROL_CHARACTER.search(secret):
        raise GeoblobError("invalid_setting", f"{path} must hold the secret alone, as one line of UTF-8 text.")
    return secret


def secret_in(path: Path) -> str:
    """The secret in this file, which is made first, with mode 0600, if it is missing."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
            print(new_token(), file=draft, flush=True)
            os.fsync(draft.fileno())
            # A link never replaces, so processes that start together agree on one secret.
            with suppress(FileExistsError):
                os.link(draft.name, path)
    return read_secret(path)
