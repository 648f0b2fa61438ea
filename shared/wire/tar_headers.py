"""The header blocks of a tar archive. `tarfile` would take half of the time of storing small members."""

import struct
import tarfile
import zlib
from typing import NamedTuple

# Name, (mode and owner), size, time, checksum, type, link, magic, (version, owner names and device), prefix.
_FIELDS = struct.Struct("100s24s12s12s8sc100s6s82s155s12x")
_POSIX = b"ustar\0"
_BLANK_CHECKSUM = b" " * 8
_PLAIN_FILES = (tarfile.AREGTYPE, tarfile.CONTTYPE)


class Header(NamedTuple):
    name: str
    kind: bytes
    size: int
    mtime: int
    link_target: str


def decode_header(block: bytes) -> Header:
    """Read a header block. Raises ValueError if it is none."""
    name, _, size, mtime, checksum, kind, link, magic, _, prefix = _FIELDS.unpack(block)
    total, recorded = _sum(block) - sum(checksum) + sum(_BLANK_CHECKSUM), decode_number(checksum)
    if recorded != total and recorded != total - 256 * sum(byte > 127 for byte in block):  # some summed signed bytes
        raise ValueError("wrong checksum")
    path = f"{_text(prefix)}/{_text(name)}" if magic == _POSIX and prefix[0] else _text(name)
    kind = tarfile.REGTYPE if kind in _PLAIN_FILES else kind
    return Header(path, kind, decode_number(size), decode_number(mtime), _text(link))


def _sum(block: bytes) -> int:
    """The sum of a block's bytes. The low half of an Adler-32 is that, exactly so for up to 256 of them."""
    return (zlib.adler32(block[:256], 0) & 0xFFFF) + (zlib.adler32(block[256:], 0) & 0xFFFF)


def decode_number(field: bytes) -> int:
    if field[0] == 0x80:  # GNU's binary form, for what octal cannot hold
        return int.from_bytes(field[1:])
    if field[0] == 0xFF:
        return int.from_bytes(field, signed=True)
    return int(field.partition(b"\0")[0].strip() or b"0", 8)


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode("utf-8", "surrogateescape")
