"""Decoding an `aws-chunked` body."""

import hashlib
import re
from collections.abc import AsyncIterable, AsyncIterator

from shared.s3.call import ChunkCheck
from shared.s3.errors import S3Error
from shared.streams import ByteReader

_CHUNK_START = re.compile(rb"([0-9A-Fa-f]{1,16})(?:;chunk-signature=([0-9a-f]{64}))?\r\n")
_LONGEST_START = 128
_LONGEST_TRAILER = 1024
_SMALLEST_CHUNK = 1024
_MOST_SMALL_CHUNKS = 1000
_TRAILER_SIGNATURE = "x-amz-trailer-signature"


async def decode(
    body: AsyncIterable[bytes], check: ChunkCheck | None, trailers: dict[str, str]
) -> AsyncIterator[bytes]:
    """The content. It ends normally only if every chunk was whole and, given `check`, rightly signed.

    `trailers` is filled in at the end.
    """
    reader, size, small_chunks = ByteReader(body), -1, 0
    try:
        while size:
            if not (start := _CHUNK_START.fullmatch(await reader.line(_LONGEST_START))):
                raise ValueError("a chunk does not start with its size")
            size, digest = int(start[1], 16), hashlib.sha256()
            small_chunks = small_chunks + 1 if size < _SMALLEST_CHUNK else 0
            if small_chunks > _MOST_SMALL_CHUNKS:
                raise ValueError("its chunks are too small")
            async for piece in reader.pieces(size):
                if check:
                    digest.update(piece)
                yield piece
            if size and await reader.exactly(2) != b"\r\n":
                raise ValueError("a chunk is longer than it says")
            if check:
                check("PAYLOAD", digest.hexdigest(), (start[2] or b"").decode())
    except (ValueError, EOFError) as error:
        raise S3Error("IncompleteBody", f"The aws-chunked body is not valid: {error}.") from None
    trailers |= await _read_trailers(reader, check)


async def _read_trailers(reader: ByteReader, check: ChunkCheck | None) -> dict[str, str]:
    text = b""
    async for piece in reader.rest():
        if len(text := text + piece) > _LONGEST_TRAILER:
            raise S3Error("MalformedTrailerError", "Too much follows the body's last chunk.")
    lines = (line.decode("latin-1").partition(":") for line in text.splitlines() if line)
    trailers = {name.strip().lower(): value.strip() for name, _, value in lines}
    signature = trailers.pop(_TRAILER_SIGNATURE, "")
    if check and (trailers or signature):
        signed = "".join(f"{name}:{value}\n" for name, value in sorted(trailers.items()))
        check("TRAILER", hashlib.sha256(signed.encode()).hexdigest(), signature)
    return trailers
