"""The one read path: a blob's bytes, from this site or else from another, checked on their way."""

import hashlib
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NamedTuple

from shared.db.catalog import StoredBlob
from shared.site import Site
from shared.store.contract import FileError
from shared.tasks import in_thread
from shared.units import CHUNK
from shared.wire.errors import GeoblobError


class Reading(NamedTuple):
    """A read that has begun, so that there is known to be a copy. Whoever gets it closes `rest`."""

    site_name: str
    first: bytes
    rest: AsyncGenerator[bytes]


async def begin_reading(
    site: Site, blob: StoredBlob, start: int, stop: int, *, local: bool = False, hashed: bool = True
) -> Reading:
    """Read a range. The whole blob is hashed too, unless the receiver is known to check it and `hashed` is off."""
    whole = stop - start == blob.size
    sha256 = blob.sha256 if hashed and whole else None
    # A secondary whose own link garbled the blob still gets it whole, since it checks what arrives.
    if blob.readable and (not blob.suspect or (whole and not hashed)):
        try:
            own = _own_copy(site, blob, start, stop, sha256)
            return Reading(site.name, await anext(own), own)
        except GeoblobError:
            if local:
                raise
    if local:
        raise site.no_copy(blob)
    source, chunks = await site.read_elsewhere(blob, start, stop)
    relayed = _relayed(site, blob, _checked(chunks, stop - start, sha256))
    return Reading(source, await anext(relayed), relayed)


async def chunks_of(site: Site, blob: StoredBlob, start: int = 0, stop: int | None = None) -> AsyncGenerator[bytes]:
    _, first, rest = await begin_reading(site, blob, start, blob.size if stop is None else stop)
    async with aclosing(rest):
        yield first
        async for chunk in rest:
            yield chunk


async def _own_copy(site: Site, blob: StoredBlob, start: int, stop: int, sha256: str | None) -> AsyncGenerator[bytes]:
    try:
        async with aclosing(_checked(site.store.read(blob.file_name, start, stop), stop - start, sha256)) as chunks:
            async for chunk in chunks:
                yield chunk
    except (FileError, _WrongBytes):
        await site.suspect([blob.id])
        raise site.no_copy(blob) from None


async def _relayed(site: Site, blob: StoredBlob, checked: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
    try:
        async with aclosing(checked):
            async for chunk in checked:
                yield chunk
    except _WrongBytes:
        await site.suspect_elsewhere(blob)
        raise


class _WrongBytes(GeoblobError):
    def __init__(self) -> None:
        super().__init__("blob_unavailable", "The copy does not match the blob's size and checksum.")


async def _checked(chunks: AsyncGenerator[bytes], size: int, sha256: str | None) -> AsyncGenerator[bytes]:
    """Pass the chunks on, but the last only once the bytes are known to be right, so no wrong download completes.

    A short body is held back whole, so that a wrong one can still be refused, or be read from another site.
    """
    digest = hashlib.sha256()
    is_short = size <= CHUNK
    held: list[bytes] = []
    async with aclosing(chunks):
        async for chunk in chunks:
            if (size := size - len(chunk)) < 0:
                raise _WrongBytes
            if sha256 and len(chunk) > CHUNK // 16:
                await in_thread(digest.update, chunk)
            elif sha256:
                digest.update(chunk)
            if is_short or not size:
                held.append(chunk)
            else:
                yield chunk
    if size or (sha256 and digest.hexdigest() != sha256):
        raise _WrongBytes
    yield b"".join(held)
