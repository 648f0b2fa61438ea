"""Sending blobs to a secondary, which checks every byte itself."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import replace
from typing import NamedTuple
from uuid import UUID

from sqlalchemy import bindparam

from primary_service.site import Primary
from shared.db.blob_rows import GIVEN_UP_AT, select_columns, select_view
from shared.db.catalog import StoredBlob
from shared.db.columns import among_given
from shared.db.tables import blobs
from shared.store.contract import FileError, LocalStore
from shared.streams import FileRange, bounded
from shared.wire.contents import FRAME_HEADER
from shared.wire.errors import GeoblobError
from shared.wire.frames import Answer, encode_frames, packed
from shared.wire.packing import packs_well
from shared.wire.replication import SMALL_BLOB

_WORTH_A_SENDFILE = 2**19
_BY_ID = select_view(StoredBlob, deleted_at=GIVEN_UP_AT.element).where(blobs.c.id == bindparam("of_id"))
_columns = select_columns("id", "file_name", "size", "readable").add_columns(GIVEN_UP_AT)
_SOURCES = _columns.where(among_given(blobs.c.id, "ids")).order_by(blobs.c.id)


class _Source(NamedTuple):
    id: UUID
    file_name: str
    size: int


async def blob_to_send(site: Primary, id: UUID, *, from_trash: bool) -> StoredBlob:
    if not (found := await site.db.fetch(_BY_ID, of_id=id)):
        raise GeoblobError("not_found", f"The primary does not know the blob {id}.")
    if found[0].deleted_at and not (from_trash and found[0].readable):
        raise GeoblobError("blob_deleted", f"The blob {id} was deleted.")
    return StoredBlob(**found[0]._mapping)


async def frames(
    site: Primary, ids: Sequence[UUID], *, may_pack: bool, as_files: bool
) -> AsyncGenerator[bytes | FileRange]:
    """One frame for each id, those with content first. With `as_files`, the kernel sends the larger ones."""
    refusals = dict.fromkeys(ids, Answer.UNKNOWN)
    sources = []
    for id, file_name, size, readable, deleted_at in await site.db.fetch(_SOURCES, ids=ids):
        if size > SMALL_BLOB:
            raise GeoblobError("too_large", f"The blob {id} is too large for a batch; ask for it alone.")
        if readable and not deleted_at:
            sources.append(_Source(id, file_name, size))
            del refusals[id]
        else:
            refusals[id] = Answer.DELETED if deleted_at else Answer.LOST

    sent = set()
    for source in (source for source in sources if as_files and source.size >= _WORTH_A_SENDFILE):
        with suppress(FileError):  # reading it below meets the same, and says so
            async with _opened(site, source) as (whole, sample):
                if not (may_pack and packs_well(sample)):
                    yield FRAME_HEADER.pack(source.id.bytes, Answer.CONTENT, source.size)
                    yield whole
                    sent.add(source)

    async def read(group: list[_Source]) -> bytes:
        contents = await site.store.read_many([(source.file_name, source.size) for source in group])
        found = [(source.id, content) for source, content in zip(group, contents, strict=True)]
        if unreadable := [id for id, content in found if isinstance(content, FileError)]:
            refusals.update(dict.fromkeys(unreadable, Answer.LOST))
            await site.suspect(unreadable)
        return encode_frames((id, Answer.CONTENT, content) for id, content in found if isinstance(content, bytes))

    for group in bounded(
        (each for each in sources if each not in sent), lambda source: source.size, site.store.group_bytes
    ):
        yield await packed(await read(group)) if may_pack else await read(group)
    yield encode_frames((id, answer, b"") for id, answer in refusals.items())


async def as_a_file(site: Primary, blob: StoredBlob, start: int, stop: int) -> AsyncGenerator[FileRange]:
    try:
        async with _opened(site, blob) as (whole, _):
            yield replace(whole, start=start, stop=stop)
    except FileError:
        await site.suspect([blob.id])
        raise site.no_copy(blob) from None


@asynccontextmanager
async def _opened(site: Primary, blob: StoredBlob | _Source) -> AsyncIterator[tuple[FileRange, bytes]]:
    async def suspect() -> None:
        with suppress(GeoblobError):
            await site.suspect([blob.id])

    assert isinstance(site.store, LocalStore)
    async with site.store.opened(blob.file_name, blob.size) as (descriptor, sample):
        yield FileRange(descriptor, 0, blob.size, suspect), sample


async def in_packed_frames(id: UUID, first: bytes, rest: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
    """One blob's chunks, a frame for each."""
    async with aclosing(rest):
        chunk: bytes | None = first
        while chunk is not None:
            for start in range(0, len(chunk), SMALL_BLOB):
                yield await packed(encode_frames([(id, Answer.CONTENT, chunk[start : start + SMALL_BLOB])]))
            chunk = await anext(rest, None)
