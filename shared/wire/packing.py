"""Compressing what crosses between sites, where a sample shows that it pays."""

import zstandard

PACKING_HEADER = "geoblob-packing"
"""With the value `zstd`: in a request, that the answer may be packed; in the answer, that it is."""
ZSTD = "zstd"

_SLICES, _SLICE = 8, 1024
_WORTHWHILE = 0.9
_LARGEST = 2**26


def packs_well(content: bytes) -> bool:
    """Judged by a few slices, which takes a hundredth of the time that hashing it does."""
    step = max(len(content) // _SLICES, _SLICE)
    sample = b"".join(content[start : start + _SLICE] for start in range(0, len(content), step))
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
