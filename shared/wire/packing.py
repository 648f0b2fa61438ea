"""Compressing what crosses between sites, where a sample shows that it pays."""

from collections.abc import Callable

import zstandard

PACKING_HEADER = "geoblob-packing"
"""With the value `zstd`: in a request, that the answer may be packed; in the answer, that it is."""
ZSTD = "zstd"

_SLICES, _SLICE = 8, 1024
_WORTHWHILE = 0.9
_LARGEST = 2**26


def sample_of(size: int, read: Callable[[int, int], bytes]) -> bytes:
    """A few slices from all over some bytes. `read` is given a length and a start."""
    return b"".join(read(_SLICE, start) for start in range(0, size, max(size // _SLICES, _SLICE)))


def packs_well(content: bytes) -> bool:
    """Judged by a sample, which takes a hundredth of the time that hashing it does."""
    sample = sample_of(len(content), lambda length, start: content[start : start + length])
    return len(content) <= _LARGEST and len(zstandard.compress(sample, 1)) < _WORTHWHILE * len(sample)


def pack(content: bytes) -> bytes:
    return zstandard.ZstdCompressor(write_checksum=True).compress(content)


def unpack(packed: bytes) -> bytes:
    """Raises ValueError on anything that `pack` does not make."""
    try:
        if not 0 <= zstandard.frame_content_size(packed) <= _LARGEST:
            raise ValueError("packed bytes claim too large a size")
        return zstandard.decompress(packed)
    except zstandard.ZstdError:
        raise ValueError("packed bytes are damaged") from None
