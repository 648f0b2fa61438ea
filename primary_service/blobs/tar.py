"""Reading a tar archive from the network.

`tarfile` cannot do it: it blocks, it keeps every member in memory, and it takes a cut-off or damaged header for the
archive's end.
"""

import tarfile
import zlib
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from shared.streams import CHUNK, ByteReader
from shared.tasks import in_thread
from shared.units import from_microseconds
from shared.wire.blobs import PAX_SHA256
from shared.wire.replication import SMALL_BLOB
from shared.wire.tar_headers import Header, decode_header

_BLOCK = tarfile.BLOCKSIZE
_END_MARKER = bytes(_BLOCK)
_IN_A_MEMBER = "it ends in the middle of a member"
_OUTSIDE_A_MEMBER = "it ends before its end marker, or is not a tar archive"
_MAX_EXTENSION = 2**20
_MAX_EXTENSIONS_IN_A_ROW = 8
_MAX_PADDING = 16 * 2**20
_LONG_NAMES = {tarfile.GNUTYPE_LONGNAME: "path", tarfile.GNUTYPE_LONGLINK: "linkpath"}
_EXTENSIONS = {tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.SOLARIS_XHDTYPE, *_LONG_NAMES}
_WITHOUT_CONTENT = {
    tarfile.LNKTYPE,
    tarfile.SYMTYPE,
    tarfile.DIRTYPE,
    tarfile.CHRTYPE,
    tarfile.BLKTYPE,
    tarfile.FIFOTYPE,
}


class BrokenArchive(Exception):
    pass


class Member(NamedTuple):
    name: str
    kind: bytes
    """One of tarfile's type constants. Every plain file is REGTYPE, and every sparse one GNUTYPE_SPARSE."""
    size: int
    link_target: str
    modified_at: datetime | None
    sha256: str | None
    content: bytes | AsyncIterator[bytes]
    """That of a large member is a stream, which is valid until the next member is asked for."""


async def read_members(plain: AsyncIterable[bytes]) -> AsyncIterator[Member]:
    reader = ByteReader(plain)
    while found := await _next_header(reader):
        header, extended = found
        kind = header.kind
        size = 0 if kind in _WITHOUT_CONTENT else _size(extended.get("size", header.size))
        if any(name.startswith("GNU.sparse.") for name in extended):
            kind = tarfile.GNUTYPE_SPARSE
        content = _pieces(reader, size) if size > SMALL_BLOB else await _exactly(reader, size, _IN_A_MEMBER)
        yield Member(
            extended.get("GNU.sparse.name") or extended.get("path") or header.name,
            kind,
            size,
            extended.get("linkpath") or header.link_target,
            _time(extended.get("mtime", header.mtime)),
            extended.get(PAX_SHA256),
            content,
        )
        if not isinstance(content, bytes):
            async for _ in content:
                pass
        await _exactly(reader, -size % _BLOCK)
    await _read_padding(reader)


async def _next_header(reader: ByteReader) -> tuple[Header, dict[str, str]] | None:
    """A member's header with the extensions before it, or None at the end marker."""
    extended: dict[str, str] = {}
    for _ in range(_MAX_EXTENSIONS_IN_A_ROW):
        block = await _exactly(reader, _BLOCK)
        if not extended and block == _END_MARKER:
            return None
        try:
            header = decode_header(block)
        except ValueError:
            raise BrokenArchive("a header is damaged, or this is not a plain or gzip tar archive") from None
        if header.kind not in _EXTENSIONS:
            more_sparse_map = header.kind == tarfile.GNUTYPE_SPARSE and block[482]
            for _ in range(_MAX_EXTENSION // _BLOCK):
                more_sparse_map = more_sparse_map and (await _exactly(reader, _BLOCK))[504]
                if not more_sparse_map:
                    return header, extended
            break
        if _size(header.size) > _MAX_EXTENSION:
            break
        data = (await _exactly(reader, header.size + -header.size % _BLOCK))[: header.size]
        if header.kind in _LONG_NAMES:
            extended[_LONG_NAMES[header.kind]] = _text(data.partition(b"\0")[0])
        elif header.kind != tarfile.XGLTYPE:
            extended |= _pax_records(data)
    raise BrokenArchive("a member's extended headers are too long")


def _pax_records(data: bytes) -> dict[str, str]:
    """Each record reads `LENGTH name=value\\n`, and LENGTH counts all of it."""
    records = {}
    start = 0
    while start < len(data) and data[start]:
        digits = data[start : start + 8].partition(b" ")[0]
        record = data[start : start + int(digits)] if digits.isdigit() else b""
        name, equals, value = record[len(digits) + 1 : -1].partition(b"=")
        if not equals or not record.endswith(b"\n"):
            raise BrokenArchive("an extended header is damaged")
        records[_text(name)] = _text(value)
        start += len(record)
    return records


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def _size(value: str | int) -> int:
    with suppress(ValueError):
        if (size := int(value)) >= 0:
            return size
    raise BrokenArchive("a member's size is damaged")


def _time(seconds: str | float) -> datetime | None:
    with suppress(ValueError, ArithmeticError):
        if abs(exact := Decimal(seconds)) < 2**35:
            return from_microseconds(int(exact * 1_000_000))
    return None


async def _pieces(reader: ByteReader, size: int) -> AsyncIterator[bytes]:
    try:
        async for piece in reader.pieces(size):
            yield piece
    except EOFError:
        raise BrokenArchive(_IN_A_MEMBER) from None


async def _exactly(reader: ByteReader, size: int, cut_off: str = _OUTSIDE_A_MEMBER) -> bytes:
    try:
        return await reader.exactly(size)
    except EOFError:
        raise BrokenArchive(cut_off) from None


async def _read_padding(reader: ByteReader) -> None:
    """Reading to the end makes gzip check its CRC, and shows a header that damage turned into an end marker."""
    size = 0
    while piece := await reader.some():
        if piece.count(0) != len(piece) or (size := size + len(piece)) > _MAX_PADDING:
            raise BrokenArchive("it goes on after its end marker")


async def sniff(body: AsyncIterable[bytes]) -> tuple[bool, AsyncIterator[bytes]]:
    """Whether the body is gzip, and the whole of it again."""
    reader = ByteReader(body)
    start = await _exactly(reader, 2)

    async def whole() -> AsyncIterator[bytes]:
        yield start
        while piece := await reader.some():
            yield piece

    return start == b"\x1f\x8b", whole()


async def inflated(compressed: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    reader = ByteReader(compressed)
    data = await reader.some()
    while data:  # once for each gzip member
        inflater = zlib.decompressobj(wbits=31)
        while not inflater.eof:
            data = data or await reader.some()
            try:
                piece = await in_thread(inflater.decompress, data, CHUNK)
            except zlib.error:
                raise BrokenArchive("its gzip data is damaged") from None
            if not data and not piece:
                raise BrokenArchive("its gzip data is cut off")
            data = inflater.unconsumed_tail
            yield piece
        data = inflater.unused_data.lstrip(b"\0")  # bsdtar pads its output with zeros
        for _ in range(_MAX_PADDING // _BLOCK):
            if data or await reader.at_end():
                break
            data = (await reader.some()).lstrip(b"\0")
