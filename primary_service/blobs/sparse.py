"""Sparse members of a tar archive, in GNU's four formats.

Only the regions that hold data are stored. A map gives the offset and the length of each, and the rest is zeros.
Whatever makes no sense here raises ValueError, and what is cut off raises EOFError.
"""

from array import array
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from tarfile import BLOCKSIZE

from shared.streams import ByteReader
from shared.units import CHUNK
from shared.wire.errors import GeoblobError
from shared.wire.tar_headers import decode_number

MAX_REGIONS = 250_000
_NUMBER = 12  # the width of one in a header
_LONGEST_LINE = 20


class SparseMap:
    def __init__(self, size: int) -> None:
        if size < 0:
            raise ValueError("a negative size")
        self.size = size
        """The file's, with its holes."""
        self._numbers = array("Q")  # an offset, a length, an offset, and so on

    def extend(self, numbers: Iterable[int]) -> None:
        try:
            self._numbers.extend(numbers)
        except OverflowError:
            raise ValueError("a number is out of range") from None
        if len(self._numbers) > 2 * MAX_REGIONS:
            raise GeoblobError("too_large", f"A sparse member may have at most {MAX_REGIONS:,} regions of data.")

    def check(self, stored_size: int) -> None:
        """Raise unless the regions are in order, lie within the file, and add up to what the archive stores."""
        end = 0
        for offset, length in self._regions():
            if offset < end:
                raise ValueError("regions overlap")
            end = offset + length
        if end > self.size or sum(self._numbers[1::2]) != stored_size:
            raise ValueError("the regions do not fit")

    async def expand(self, stored: ByteReader) -> AsyncIterator[bytes]:
        """The whole file."""
        position = 0
        for offset, length in self._regions():
            for zeros in _zeros(offset - position):
                yield zeros
            async for piece in stored.pieces(length):
                yield piece
            position = offset + length
        for zeros in _zeros(self.size - position):
            yield zeros

    def _regions(self) -> Iterator[tuple[int, int]]:
        return zip(self._numbers[::2], self._numbers[1::2], strict=True)


def _zeros(count: int) -> Iterator[bytes]:
    return (bytes(min(CHUNK, left)) for left in range(count, 0, -CHUNK))


async def read_gnu_map(header: bytes, reader: ByteReader) -> SparseMap:
    """The old GNU format: four regions in the header, and 21 in each further block while a flag says so."""
    regions = SparseMap(decode_number(header[483:495]))
    fields, has_more = header[386:482], header[482]
    while True:
        numbers = (fields[start : start + _NUMBER] for start in range(0, len(fields), _NUMBER))
        regions.extend(decode_number(number) for number in numbers if number[0])
        if not has_more:
            return regions
        block = await reader.exactly(BLOCKSIZE)
        fields, has_more = block[:504], block[504]
        if has_more and not fields[0]:
            raise ValueError("an empty block")


async def read_pax_map(records: Mapping[str, str], reader: ByteReader) -> tuple[SparseMap, int]:
    """The map, and how many of the member's bytes it took. Formats 0.0 and 0.1 have it in the records."""
    regions = SparseMap(int(records.get("GNU.sparse.realsize") or records.get("GNU.sparse.size", "")))
    if "GNU.sparse.major" not in records or records["GNU.sparse.major"] == "0":
        regions.extend(map(int, filter(None, records.get("GNU.sparse.map", "").split(","))))
        return regions, 0
    if records["GNU.sparse.major"] != "1":
        raise ValueError("an unknown format")
    # Format 1.0 starts the content with a count and then the numbers, each on a line, padded to whole blocks.
    count, *lines, rest = (await reader.exactly(BLOCKSIZE)).split(b"\n")
    missing, taken = 2 * int(count), BLOCKSIZE
    while missing > len(lines):
        if len(rest) > _LONGEST_LINE or len(lines) < BLOCKSIZE // _LONGEST_LINE // 2:
            raise ValueError("a number is too long")
        regions.extend(map(int, lines))
        missing, taken = missing - len(lines), taken + BLOCKSIZE
        *lines, rest = (rest + await reader.exactly(BLOCKSIZE)).split(b"\n")
    regions.extend(map(int, lines[:missing]))
    return regions, taken
