"""Making, hashing and reading tokens."""

import hashlib
import hmac
import os
import re
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from shared.wire.access import S3Keys
from shared.wire.errors import GeoblobError
from shared.wire.keys import CONTROL_CHARACTER

HASH_START = 18
"""How many digits of its hash name a token in an S3 key or a link."""


def new_token() -> str:
    # The prefix lets secret scanners spot a token, and keeps it from looking like a flag.
    return f"geoblob_{secrets.token_hex(24)}"


def hash_token(token: str) -> str:
    """Its SHA-256. A fast hash is enough: there is no dictionary of 192-bit random values."""
    return hashlib.sha256(token.encode()).hexdigest()


def s3_keys_of(token_hash: str) -> S3Keys:
    """A token's S3 keys. They come from its hash, since every site needs the secret itself to check a signature."""
    secret = hmac.new(bytes.fromhex(token_hash), b"geoblob S3 secret", "sha256").hexdigest()[:40]
    return S3Keys(access_key_id=f"GB{token_hash[:HASH_START].upper()}", secret_access_key=secret)


def hash_start_in(access_key_id: str) -> str | None:
    """How the hash of the token with this access key begins."""
    return access_key_id[2:].lower() if re.fullmatch(f"GB[0-9A-F]{{{HASH_START}}}", access_key_id) else None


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
