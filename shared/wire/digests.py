"""The digest headers of RFC 9530, and geoblob's own for the head of an upload."""

import base64
import hashlib
import re
from collections.abc import Iterable

from shared.wire.blobs import METADATA_HEADER_PREFIX, MODIFIED_AT_HEADER
from shared.wire.errors import GeoblobError
from shared.wire.keys import canonical_type

HEAD_DIGEST_HEADER = "geoblob-head-digest"

_DESCRIBING = tuple(
    name.encode() for name in ("content-type", "if-none-match", MODIFIED_AT_HEADER, METADATA_HEADER_PREFIX)
)
_DIGEST = re.compile(r"([a-z*][a-z0-9_.*-]*)=:([A-Za-z0-9+/]*)=*:(?:;.*)?", re.IGNORECASE | re.ASCII)


def format_digest(sha256: str) -> str:
    return f"sha-256=:{base64.b64encode(bytes.fromhex(sha256)).decode()}:"


def head_digest(type: str, key_or_prefix: str, headers: Iterable[tuple[bytes, bytes]]) -> str:
    """A SHA-256 of where an upload goes and of the headers that describe it, which no digest of its body covers."""
    lines = sorted(b"%s:%s\n" % (name.lower(), value) for name, value in headers)
    described = b"".join(line for line in lines if line.startswith(_DESCRIBING))
    return hashlib.sha256(f"{canonical_type(type)}/{key_or_prefix}\n".encode() + described).hexdigest()


def parse_digests(value: str) -> dict[str, str]:
    """The hex digests in a Content-Digest, by hashlib's name. One that cannot be checked is refused, not ignored."""
    digests = {}
    for member in value.split(","):
        if not (match := _DIGEST.fullmatch(member.strip())):
            raise GeoblobError("invalid_digest", "Content-Digest must look like sha-256=:BASE64:, colons included.")
        if length := {"sha-256": 43, "sha-512": 86}.get(algorithm := match[1].lower()):
            if len(match[2]) != length:
                raise GeoblobError("invalid_digest", f"Content-Digest's {algorithm} must be base64, not hex.")
            digests[algorithm.replace("-", "")] = base64.b64decode(match[2] + "==").hex()
    if not digests:
        raise GeoblobError("invalid_digest", "Content-Digest must hold a sha-256 or a sha-512.")
    return digests
