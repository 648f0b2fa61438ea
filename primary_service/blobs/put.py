"""Writing one blob, whichever door it comes through."""

from collections.abc import AsyncIterable

from primary_service.blobs.batch import write_batch
from primary_service.blobs.grouping import Grouper
from primary_service.blobs.ids import new_target
from primary_service.blobs.upload import MayNotOverwrite, Upload, Written, always
from primary_service.site import Primary
from shared.db.catalog import StoredBlob
from shared.reading import chunks_of
from shared.store.drafts import Draft
from shared.store.hashing import digests_of
from shared.streams import read_all
from shared.wire.errors import GeoblobError
from shared.wire.keys import check_any_key

_GROUPED_UP_TO = 128 * 1024
"""Bodies up to this size wait in memory. A larger one is worth a transaction of its own."""


class Writer:
    def __init__(self, site: Primary) -> None:
        self.site = site
        self._grouper = Grouper(site)

    async def put(self, type: str, upload: Upload, body: AsyncIterable[bytes], by: str) -> Written:
        """Store the body as the key's blob. On return the bytes and the row are durable."""
        await self.refuse_if_doomed(type, upload)
        if _is_small(upload):
            result = await self._grouper.put(type, upload, await read_all(body), by)
        else:
            async with write_batch(self.site) as batch:
                await batch.put(upload, body)
                result = (await batch.commit(type, by))[upload.key]
        return _unless_refused(result)

    async def copy(self, type: str, upload: Upload, source: StoredBlob, by: str) -> Written:
        """Make another blob's bytes the key's blob too. Where the store can, the two files share them."""
        site = self.site
        await self.refuse_if_doomed(type, upload)
        if not source.is_sound:
            raise site.no_copy(source)
        known = Draft(source.file_name, source.size, source.sha256)
        if upload.algorithms:
            known = known._replace(other_digests=await digests_of(chunks_of(site, source), upload.algorithms))
        async with write_batch(site) as batch:
            if shared := await batch.drafts.share(new_target(source.size), known):
                batch.add(upload, shared)
            else:
                await batch.put(upload, chunks_of(site, source))
            return _unless_refused((await batch.commit(type, by))[upload.key])

    async def refuse_if_doomed(self, type: str, upload: Upload) -> None:
        """Raise for an upload that is bound to fail, before its body is read. The commit checks again."""
        await self.site.catalog.check_type(type)
        check_any_key(upload.key)
        if upload.check is not always:
            holder = await self.site.catalog.live(StoredBlob, type, upload.key)
            try:
                upload.check(holder)
            except GeoblobError as refusal:
                await self.site.refuse_if_fenced()  # a replaced primary's blob may be old, so it must not judge by it
                sha256 = upload.digests.get("sha256")
                may_be_same = holder and upload.size in (None, holder.size) and sha256 in (None, holder.sha256)
                if not (isinstance(refusal, MayNotOverwrite) and may_be_same):
                    raise
        if not _is_small(upload):
            await self.site.refuse_if_fenced()


def _unless_refused(result: Written | GeoblobError) -> Written:
    if isinstance(result, GeoblobError):
        raise result
    return result


def _is_small(upload: Upload) -> bool:
    return upload.size is not None and upload.size <= _GROUPED_UP_TO
