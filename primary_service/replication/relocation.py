"""Carrying out a copy or a move, a batch at a time: copy, wait for the secondaries, and only then delete."""

from collections.abc import Awaitable, Callable, Sequence

from primary_service.blobs.copying import Copy, delete_originals, write_copies
from primary_service.blobs.renaming import Renaming
from primary_service.blobs.upload import MayNotOverwrite, Upload, Written, always, limited_to_scope
from primary_service.replication import waiting
from primary_service.site import Primary
from shared.db.catalog import StoredBlob
from shared.units import count_of
from shared.wire.access import Grant
from shared.wire.blobs import MOST_NAMED
from shared.wire.copying import Copied, CopiedBlob, CopyFailure, CopyRequest
from shared.wire.errors import GeoblobError
from shared.wire.keys import check_any_key


class Relocation:
    def __init__(self, site: Primary, request: CopyRequest, by: Grant, *, move: bool) -> None:
        self._site, self._request, self._by, self._move = site, request, by, move
        by.require(request.type, request.name)
        by.require(request.to_type or request.type, request.to)
        self._renaming = Renaming(request, move=move)
        self._check = limited_to_scope(by, always if request.overwrite else _require_free)
        self._result = Copied(count=0)

    async def run(self, is_abandoned: Callable[[], Awaitable[bool]]) -> Copied:
        """A prefix's blobs that cannot go are named in the result. For one key, the reason is raised."""
        await self._site.refuse_if_fenced()
        await self._site.catalog.check_type(self._renaming.to_type)
        try:
            async for sources in self._renaming.batches(self._site.catalog):
                await self._take(sources)
                if await is_abandoned():
                    break
        except GeoblobError as error:
            if self._result.count and not self._request.dry_run:
                error.detail += f" Before that, {count_of(self._result.count, 'blob')} went through."
                error.extra["count"] = self._result.count
            raise
        return self._result

    async def _take(self, sources: Sequence[StoredBlob]) -> None:
        keys = {source.key: self._renaming.new_key(source.key) for source in sources}
        holders = await self._site.catalog.live_blobs(StoredBlob, self._renaming.to_type, [*keys.values()])
        copies: dict[str, Copy] = {}
        failures: dict[str, GeoblobError] = {}
        for source in sources:
            try:
                if (key := keys[source.key]) in copies:
                    raise GeoblobError("key_taken", "Another blob of the source gets the same key.")
                copies[key] = self._copy_of(source, key, holders.get(key))
            except GeoblobError as refusal:
                failures[source.key] = refusal
        if copies and not self._request.dry_run:
            failures |= await self._carry_out([*copies.values()])
        for source in sources:
            self._count(source, key := keys[source.key], holders.get(key), failures.get(source.key))

    def _copy_of(self, source: StoredBlob, key: str, holder: StoredBlob | None) -> Copy:
        """Raises for a copy that is bound to fail. The commit checks the key's holder again."""
        self._renaming.require_outside(check_any_key(key))
        self._renaming.require_own_key(source.key)
        if not source.is_sound:
            raise self._site.no_copy(source)
        try:
            self._check(holder)
        except MayNotOverwrite:
            if holder and holder.sha256 != source.sha256:
                raise
        description = self._renaming.description_of(source)
        return Copy(source, Upload(key, description, source.size, {"sha256": source.sha256}, self._check))

    async def _carry_out(self, copies: Sequence[Copy]) -> dict[str, GeoblobError]:
        """Returns the failures, by the source's key."""
        results = await write_copies(self._site, self._renaming.to_type, copies, self._by.name)
        outcomes = [(source, results[upload.key]) for source, upload in copies]
        failures = {source.key: outcome for source, outcome in outcomes if isinstance(outcome, GeoblobError)}
        if made := [(source, outcome) for source, outcome in outcomes if isinstance(outcome, Written)]:
            await self._until_verified([written for _, written in made])
            if self._move:
                failures |= await delete_originals(self._site, self._renaming.type, made, self._by.name)
        await self._site.after_batch()
        return failures

    async def _until_verified(self, made: Sequence[Written]) -> None:
        ids, secondaries = [written.blob.id for written in made], max(self._request.wait, made[0].copies_wanted)
        try:
            await waiting.until_verified(self._site, ids, secondaries, self._request.timeout, or_successors=True)
        except GeoblobError as error:
            error.detail += " The source stays until then; repeat the move." * self._move
            raise

    def _count(self, source: StoredBlob, key: str, holder: StoredBlob | None, failure: GeoblobError | None) -> None:
        result = self._result
        if failure and self._request.key is not None:
            raise failure
        if failure:
            result.failed_count += 1
            if result.failed_count <= MOST_NAMED:
                result.failures.append(CopyFailure(key=source.key, to=key, code=failure.code, detail=failure.detail))
            return
        result.count += 1
        result.bytes += source.size
        result.replaced_count += bool(holder and holder.sha256 != source.sha256)
        if result.count <= MOST_NAMED:
            result.blobs.append(CopiedBlob(key=source.key, to=key))


def _require_free(holder: StoredBlob | None) -> None:
    if holder:
        raise GeoblobError("key_taken", f"{holder.type}/{holder.key} has a blob already.")
