"""Reading a tar archive from the network.

`tarfile` cannot do it: it blocks, it keeps every member in memory, and it takes a cut-off or damaged header for the
archive's end.
"""

import tarfile
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from primary_service.blobs.sparse import SparseMap, read_gnu_map, read_pax_map
from shared.streams import ByteReader, coalesced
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
MAX_PADDING = 16 * 2**20
_LONG_NAMES = {tarfile.GNUTYPE_LONGNAME: "path", tarfile.GNUTYPE_LONGLINK: "linkpath"}
_EXTENSIONS = {tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.SOLARIS_XHDTYPE, *_LONG_NAMES}
_GLOBAL_RECORDS = {"path", "linkpath", "size", "mtime"}
_SPARSE_SIZES = {"GNU.sparse.size", "GNU.sparse.realsize"}
_GNU_FOLDER, _GNU_LABEL = b"D", b"V"  # from --listed-incremental and --label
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


class TarMember(NamedTuple):
    name: str
    kind: bytes
    """One of tarfile's type constants. Every file is REGTYPE, even a sparse one."""
    size: int
    link_target: str
    modified_at: datetime | None
    sha256: str | None
    content: bytes | AsyncIterator[bytes]
    """That of a large or sparse member is a stream, which is valid until the next member is asked for."""


async def read_members(plain: AsyncIterable[bytes]) -> AsyncIterator[TarMember]:
    reader = ByteReader(plain)
    defaults: dict[str, str] = {}
    while found := await _next_header(reader, defaults):
        block, header, extended = found
        name = extended.get("GNU.sparse.name") or extended.get("path") or header.name
        is_folder = header.kind == _GNU_FOLDER or (header.kind == tarfile.REGTYPE and name.endswith("/"))
        kind = tarfile.DIRTYPE if is_folder else header.kind
        size = stored_size = 0 if header.kind in _WITHOUT_CONTENT else _size(extended.get("size") or header.size)
        regions = None
        if kind == tarfile.GNUTYPE_SPARSE or (kind == tarfile.REGTYPE and not _SPARSE_SIZES.isdisjoint(extended)):
            regions, stored_size = await _sparse_map(reader, block, header, extended, stored_size)
            kind, size = tarfile.REGTYPE, regions.size

        stored = None
        content: bytes | AsyncIterator[bytes]
        if regions:
            stored = _pieces(reader, stored_size)
            content = coalesced(regions.expand(ByteReader(stored)))
        elif size > SMALL_BLOB:
            content = stored = _pieces(reader, size)
        else:
            content = await _exactly(reader, size, _IN_A_MEMBER)
        if kind != _GNU_LABEL:
            link_target = extended.get("linkpath") or header.link_target
            modified_at = _time(extended.get("mtime") or header.mtime)
            yield TarMember(name, kind, size, link_target, modified_at, extended.get(PAX_SHA256), content)
        if stored:
            async for _ in stored:
                pass
        await _exactly(reader, -stored_size % _BLOCK)
    await _read_padding(reader)


async def _next_header(reader: ByteReader, defaults: dict[str, str]) -> tuple[bytes, Header, dict[str, str]] | None:
    """A member's header, raw and decoded, with the extensions that apply to it, or None at the end marker.

    A global header on the way replaces the `defaults`, as it does in GNU tar.
    """
    extended: dict[str, str] = {}
    for _ in range(_MAX_EXTENSIONS_IN_A_ROW):
        block = await _exactly(reader, _BLOCK)
        if not extended and block == _END_MARKER:
            return None
        try:
            header = decode_header(block)
        except ValueError:
            raise BrokenArchive("a header is damaged, or this is not a tar archive") from None
        if header.kind not in _EXTENSIONS:
            return block, header, defaults | extended
        if _size(header.size) > _MAX_EXTENSION:
            break
        data = (await _exactly(reader, header.size + -header.size % _BLOCK))[: header.size]
        if header.kind in _LONG_NAMES:
            extended.setdefault(_LONG_NAMES[header.kind], _text(data.partition(b"\0")[0]))
        elif header.kind == tarfile.XGLTYPE:
            defaults.clear()
            defaults.update(record for record in _pax_records(data).items() if record[0] in _GLOBAL_RECORDS)
        else:
            extended |= _pax_records(data)
    raise BrokenArchive("a member's extended headers are too long")


async def _sparse_map(
    reader: ByteReader, block: bytes, header: Header, extended: dict[str, str], size: int
) -> tuple[SparseMap, int]:
    """The map of a member of this size, and how many bytes of data follow it."""
    try:
        if header.kind == tarfile.GNUTYPE_SPARSE:
            regions, taken = await read_gnu_map(block, reader), 0
        else:
            regions, taken = await read_pax_map(extended, reader)
        regions.check(size - taken)
    except ValueError:
        raise BrokenArchive("the map of a sparse member is damaged") from None
    except EOFError:
        raise BrokenArchive(_IN_A_MEMBER) from None
    return regions, size - taken


def _pax_records(data: bytes) -> dict[str, str]:
    """Each record reads `LENGTH name=value\\n`, and LENGTH counts all of it."""
    records = {}
    regions = []  # the sparse format 0.0 repeats two names, where 0.1 has one list
    start = 0
    while start < len(data) and data[start]:
        digits = data[start : start + 8].partition(b" ")[0]
        record = data[start : start + int(digits)] if digits.isdigit() else b""
        name, equals, value = record[len(digits) + 1 : -1].partition(b"=")
        if not equals or not record.endswith(b"\n"):
            raise BrokenArchive("an extended header is damaged")
        if name in (b"GNU.sparse.offset", b"GNU.sparse.numbytes"):
            regions.append(_text(value))
        else:
            records[_text(name)] = _text(value)
        start += len(record)
    if regions:
        records["GNU.sparse.map"] = ",".join(regions)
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
    """Read the zeros after the end marker. That has any CRC checked, and shows a header that damage has zeroed."""
    size = 0
    while piece := await reader.some():
        if piece.count(0) != len(piece) or (size := size + len(piece)) > MAX_PADDING:
            raise BrokenArchive("it goes on after its end marker")
