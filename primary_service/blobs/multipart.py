"""A blob that arrives in parts. Each part is durable in the store, and they are joined through the one write path."""

from collections.abc import AsyncGenerator, AsyncIterable, Callable, Collection, Mapping, Sequence
from contextlib import aclosing
from itertools import accumulate
from uuid import UUID

from primary_service.blobs.ids import new_target
from primary_service.blobs.upload import Description, UploadGone
from primary_service.db import fence
from primary_service.site import Primary
from shared.db import types, uploads
from shared.db.blob_rows import HELD
from shared.db.catalog import StoredBlob
from shared.db.uploads import Part
from shared.reading import chunks_of
from shared.store.contract import FileError
from shared.store.drafts import drafts_in
from shared.store.hashing import Hasher
from shared.wire.errors import GeoblobError

_GUARD = "crc64nvme"
"""Shows whether a part's file is still what was received, at a tenth of the cost of SHA-256."""


class PartLost(GeoblobError):
    def __init__(self, part: Part) -> None:
        super().__init__("part_lost", f"The bytes of part {part.number} are damaged or gone. Upload it again.")


async def begin(site: Primary, type: str, key: str, description: Description, by: str) -> UUID:
    id = UUID(new_target().name)
    described = {name: value for name, value in description._asdict().items() if name != "modified_at"}
    async with site.db.transaction() as connection:
        await fence.require_none(connection)
        await types.require(connection, type)
        await uploads.add(connection, id=id, type=type, key=key, created_by=by, **described)
    return id


async def store_part(
    site: Primary,
    id: UUID,
    number: int,
    size: int | None,
    content: AsyncIterable[bytes],
    algorithms: Collection[str],
    check: Callable[[Mapping[str, str]], object],
) -> Part:
    """Store a part, unless `check` raises on its digests."""
    await site.refuse_if_fenced()
    async with drafts_in(site.store) as drafts:
        draft = await drafts.write(new_target(size)._replace(algorithms=[_GUARD, *algorithms]), content)
        check(draft.digests)
        await drafts.stage([draft])
        await record_part(
            site, id, part := Part(number, draft.size, draft.digests, draft.name), lambda: drafts.keep([draft])
        )
    return part


async def record_part(site: Primary, id: UUID, part: Part, before_commit: Callable[[], None] = lambda: None) -> None:
    async with site.db.transaction() as connection:
        await fence.require_none(connection)
        if not await uploads.put_part(connection, id, part):
            raise UploadGone
        before_commit()
    site.to_purge.wake()


async def abort(site: Primary, id: UUID) -> None:
    """Forget an upload, and have its parts removed. Raises if it has ended meanwhile."""
    async with site.db.transaction() as connection:
        if not await uploads.drop(connection, id):
            raise UploadGone
    site.to_purge.wake()


async def sources_of(site: Primary, parts: Sequence[Part]) -> dict[UUID | None, StoredBlob]:
    """The blobs of which some of these parts are ranges. They may be in the trash by now."""
    ids = [*{part.source_id for part in parts if part.source_id}]
    found = await site.catalog.by_ids(StoredBlob, ids, HELD) if ids else []
    sources: dict[UUID | None, StoredBlob] = {blob.id: blob for blob in found}
    if lost := next((part for part in parts if part.source_id and part.source_id not in sources), None):
        raise PartLost(lost)
    return sources


def are_all_of(source: StoredBlob, parts: Sequence[Part]) -> bool:
    """Whether the parts are this one blob, from its start to its end."""
    *starts, size = accumulate((part.size for part in parts), initial=0)
    ranges = [(part.source_id, part.source_start) for part in parts]
    return size == source.size and ranges == [(source.id, start) for start in starts]


async def joined(
    site: Primary, parts: Sequence[Part], sources: Mapping[UUID | None, StoredBlob]
) -> AsyncGenerator[bytes]:
    """The parts' bytes. It raises if any differ from what was acknowledged, so damage never gets a checksum."""
    for part in parts:
        start = part.source_start or 0
        chunks = (
            _of_file(site, part, part.file_name)
            if part.file_name
            else chunks_of(site, sources[part.source_id], start, start + part.size)
        )
        async with aclosing(chunks):
            async for chunk in chunks:
                yield chunk
    for source in sources.values():  # a range has no checksum of its own
        if await site.store.checksums([source.file_name], [source.file_name]) != [source.sha256]:
            await site.suspect([source.id])
            raise site.no_copy(source)


async def _of_file(site: Primary, part: Part, name: str) -> AsyncGenerator[bytes]:
    hasher = Hasher([_GUARD])
    try:
        async with aclosing(site.store.read(name, 0, part.size)) as chunks:
            async for chunk in chunks:
                hasher.update(chunk)
                yield chunk
    except FileError:
        raise PartLost(part) from None
    if (hasher.size, hasher.hexdigests()[_GUARD]) != (part.size, part.digests[_GUARD]):
        raise PartLost(part)
