"""The header blocks of a tar archive. Through `tarfile`, they took half of the time of pushing small files."""

import struct
import tarfile
import zlib
from typing import NamedTuple

from shared.wire.blobs import PAX_SHA256

# Name, (mode and owner), size, time, checksum, type, link, magic, (version, owner names and device), prefix.
_FIELDS = struct.Struct("100s24s12s12s8sc100s6s82s155s12x")
_POSIX = b"ustar\0"
_MODE_AND_OWNER = b"0000644\0" + b"0000000\0" * 2
_BLANK_CHECKSUM = b" " * 8
_SEAL = "GEOBLOB.crc32="
_PLAIN_FILES = (tarfile.AREGTYPE, tarfile.CONTTYPE)


class Header(NamedTuple):
    name: str
    kind: bytes
    size: int
    mtime: int
    link_target: str

    @property
    def is_sealed(self) -> bool:
        """Whether it is an extended header with `seal_of` its records."""
        return self.kind == tarfile.XHDTYPE and self.link_target.startswith(_SEAL)


def decode_header(block: bytes) -> Header:
    """Read a header block. Raises ValueError if it is none."""
    name, _, size, mtime, checksum, kind, link, magic, _, prefix = _FIELDS.unpack(block)
    total, recorded = _sum(block) - sum(checksum) + sum(_BLANK_CHECKSUM), decode_number(checksum)
    if recorded != total and recorded != total - 256 * sum(byte > 127 for byte in block):  # some summed signed bytes
        raise ValueError("wrong checksum")
    path = f"{_text(prefix)}/{_text(name)}" if magic == _POSIX and prefix[0] else _text(name)
    kind = tarfile.REGTYPE if kind in _PLAIN_FILES else kind
    return Header(path, kind, decode_number(size), decode_number(mtime), _text(link))


def encode_headers(name: str, size: int, mtime_microseconds: int, sha256: str) -> bytes:
    """What goes before the content of a file of less than 8 GiB: a pax header, and a plain one."""
    seconds, fraction = divmod(abs(mtime_microseconds), 1_000_000)
    mtime = f"{'-' * (mtime_microseconds < 0)}{seconds}.{fraction:06}"
    records = _record("path", name) + _record("mtime", mtime) + _record(PAX_SHA256, sha256)
    padding = bytes(-len(records) % tarfile.BLOCKSIZE)
    extension = _block(tarfile.XHDTYPE, len(records), seal_of(records).encode())
    return extension + records + padding + _block(tarfile.REGTYPE, size)


def seal_of(records: bytes) -> str:
    """A checksum of pax records, which tar has none for. It goes in their header's unused link name, which has one."""
    return f"{_SEAL}{zlib.crc32(records):08x}"


def _block(kind: bytes, size: int, link: bytes = b"") -> bytes:
    fields = (b"file", _MODE_AND_OWNER, b"%011o" % size, b"0", _BLANK_CHECKSUM, kind, link, _POSIX, b"00", b"")
    block = _FIELDS.pack(*fields)
    return block.replace(_BLANK_CHECKSUM, b"%06o\0 " % _sum(block))


def _record(name: str, value: str) -> bytes:
    """One pax record. It starts with its length, which counts its own digits."""
    rest = f" {name}={value}\n".encode()
    return b"%d%s" % (len(rest) + len(str(len(rest) + len(str(len(rest))))), rest)


def _sum(block: bytes) -> int:
    """Of its bytes. The low half of an Adler-32 is their sum, exactly so for up to 256 of them."""
    return (zlib.adler32(block[:256], 0) & 0xFFFF) + (zlib.adler32(block[256:], 0) & 0xFFFF)


def decode_number(field: bytes) -> int:
    if field[0] == 0x80:  # GNU's binary form, for what octal cannot hold
        return int.from_bytes(field[1:])
    if field[0] == 0xFF:
        return int.from_bytes(field, signed=True)
    return int(field.partition(b"\0")[0].strip() or b"0", 8)


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode("utf-8", "surrogateescape")
