"""Telling an archive's format by its first bytes, and decompressing it in bounded memory."""

import zlib
from collections.abc import AsyncIterable, AsyncIterator, Callable
from contextlib import suppress
from tarfile import BLOCKSIZE
from typing import NamedTuple, Protocol

from primary_service.blobs.tar import MAX_PADDING, BrokenArchive
from shared.streams import ByteReader
from shared.tasks import in_thread
from shared.units import CHUNK, format_size
from shared.wire.errors import GeoblobError
from shared.wire.tar_headers import decode_header

_MAX_XZ_MEMORY = 128 * 2**20  # `xz -9` needs half of it


class _Decompressor(Protocol):
    """The interface of the decompressors in `bz2` and `lzma`."""

    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int) -> bytes: ...


class _Gzip:
    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(wbits=31)
        self.eof, self.needs_input, self.unused_data = False, True, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        piece = self._zlib.decompress(self._zlib.unconsumed_tail + data, max_length)
        self.eof, self.needs_input, self.unused_data = self._zlib.eof, len(piece) < max_length, self._zlib.unused_data
        return piece


# Each gives a decompressor and the error that it raises. Python can be built without bz2 and lzma, hence the imports.
def _gzip() -> tuple[_Decompressor, type[Exception]]:
    return _Gzip(), zlib.error


def _bzip2() -> tuple[_Decompressor, type[Exception]]:
    import bz2

    return bz2.BZ2Decompressor(), OSError


def _xz() -> tuple[_Decompressor, type[Exception]]:
    import lzma

    return lzma.LZMADecompressor(memlimit=_MAX_XZ_MEMORY), lzma.LZMAError


class Format(NamedTuple):
    name: str
    magic: bytes | tuple[bytes, ...]
    start: Callable[[], tuple[_Decompressor, type[Exception]]] | None = None


_FORMATS = (
    Format("gzip", b"\x1f\x8b", _gzip),
    Format("bzip2", b"BZh", _bzip2),
    Format("xz", b"\xfd7zXZ\0", _xz),
    Format("lzma", b"\x5d\0\0", _xz),
    Format("zstd", (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")),
    Format("zip", (b"PK\3\4", b"PK\5\6", b"PK\7\x08")),
    Format("7z", b"7z\xbc\xaf\x27\x1c"),
    Format("rar", b"Rar!\x1a\7"),
    Format("lz4", (b"\x04\x22\x4d\x18", b"\x02\x21\x4c\x18")),
    Format("lzip", b"LZIP"),
    Format("lzop", b"\x89LZO"),
    Format("compress (.Z)", b"\x1f\x9d"),
    Format("cpio", (b"070701", b"070702", b"070707", b"\xc7\x71")),
    Format("ar", b"!<arch>\n"),
)


async def sniff(body: AsyncIterable[bytes]) -> tuple[Format | None, AsyncIterator[bytes]]:
    """The body's format, or None for what may be a plain tar archive, and the whole of the body again."""
    reader, start = ByteReader(body), b""
    while len(start) < BLOCKSIZE and (piece := await reader.some(BLOCKSIZE - len(start))):
        start += piece

    async def whole() -> AsyncIterator[bytes]:
        yield start
        while piece := await reader.some():
            yield piece

    with suppress(ValueError):  # a plain archive starts with a file's name, which may look like any magic
        decode_header(start.ljust(BLOCKSIZE, b"\0"))
        return None, whole()
    found = next((format for format in _FORMATS if start.startswith(format.magic)), None)
    if found:
        _decompressor_for(found)  # refuses it before the rest is read
    return found, whole()


def _decompressor_for(format: Format) -> tuple[_Decompressor, type[Exception]]:
    if not format.start:
        detail = f"The body is in the {format.name} format. Send a tar archive: plain, gzip, bzip2 or xz."
        raise GeoblobError("unsupported_encoding", detail)
    try:
        return format.start()
    except ImportError:
        detail = f"This site's Python was built without {format.name}. Send a plain or gzip tar archive."
        raise GeoblobError("unsupported_encoding", detail) from None


async def decompressed(format: Format, compressed: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    reader = ByteReader(compressed)
    data = await reader.some()
    while data:  # once for each stream: parallel compressors write many
        decompressor, damage = _decompressor_for(format)
        while not decompressor.eof:
            if decompressor.needs_input and not (data := data or await reader.some()):
                raise BrokenArchive(f"its {format.name} data is cut off")
            try:
                piece, data = await in_thread(decompressor.decompress, data, CHUNK), b""
            except damage as error:
                if "Memory usage limit" in str(error):
                    detail = f"Unpacking {format.name} may take {format_size(_MAX_XZ_MEMORY)} of memory here."
                    raise GeoblobError("too_large", f"{detail} Compress with a smaller dictionary.") from None
                raise BrokenArchive(f"its {format.name} data is damaged") from None
            yield piece
        data = decompressor.unused_data.lstrip(b"\0")  # bsdtar pads its output with zeros
        for _ in range(MAX_PADDING // BLOCKSIZE):
            if data or await reader.at_end():
                break
            data = (await reader.some()).lstrip(b"\0")
