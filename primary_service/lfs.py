"""Git LFS at the primary: uploads, and taking and releasing file locks."""

from collections.abc import AsyncIterator
from typing import Any
from uuid import UUID

from fastapi import Response
from pydantic import BaseModel, Field

from primary_service.blobs import trash
from primary_service.blobs.put import Writer
from primary_service.blobs.upload import Description, Upload, limited_to_scope
from primary_service.db import type_changes
from primary_service.replication import waiting
from primary_service.site import Primary
from shared.db import events
from shared.db.catalog import StoredBlob
from shared.db.engine import AnyRow
from shared.lfs import locks, objects
from shared.lfs.call import OBJECTS, Call, answer
from shared.lfs.door import Lfs, Operation
from shared.lfs.objects import Batch, Pointer
from shared.units import format_size
from shared.web.requests import body_of
from shared.wire.access import Scope
from shared.wire.errors import GeoblobError
from shared.wire.events import Kind
from shared.wire.keys import check_key
from shared.wire.lfs import LOCKS

_WAIT_FOR_COPIES = 25  # git-lfs gives up after 30 silent seconds


class LockRequest(BaseModel):
    path: str


class UnlockRequest(BaseModel):
    force: bool | None = Field(default=None, strict=True)


class Taken(GeoblobError):
    def __init__(self, lock: StoredBlob) -> None:
        super().__init__("key_taken", f"{lock.created_by} has locked it already.")
        self.lock = lock


class PrimaryLfs(Lfs):
    site: Primary

    def __init__(self, writer: Writer) -> None:
        super().__init__(writer.site)
        self._writer = writer
        self._handlers = {
            "batch": self._batch,
            "download": objects.get,
            "upload": self._upload,
            "list_locks": locks.list_locks,
            "verify_locks": locks.verify,
            "lock": self._lock,
            "unlock": self._unlock,
        }

    async def perform(self, operation: Operation, call: Call) -> Response:
        try:
            return await self._handlers[operation.name](call)
        except GeoblobError as error:
            if error.code == "not_primary" and await self._has_handed_over():  # it is about to follow, and forward
                raise GeoblobError("failover_in_progress", error.detail) from error
            raise

    async def _has_handed_over(self) -> bool:
        return bool((current := await self.site.current_fence()) and current.handed_over)

    async def _batch(self, call: Call) -> Response:
        if (batch := call.message(Batch)).operation == "download":
            return await objects.offer_downloads(call, batch, await objects.blobs_of(call, batch))
        call.grant.require_scope(Scope.CREATE)
        await self.site.refuse_if_fenced()
        blobs, largest = await objects.blobs_of(call, batch), self.site.settings.max_blob_size
        sound = {oid: blob.id for oid, blob in blobs.items() if blob.readable and not blob.suspect}
        # An earlier upload may have timed out while it waited, and this answer acknowledges it.
        copies = (await self.site.catalog.type_named(OBJECTS)).wait_for_copies
        await self._wait_for_copies([*sound.values()], copies)

        def verdict(pointer: Pointer, _: AnyRow | None) -> dict[str, Any]:
            if pointer.size > largest:
                return objects.error(422, f"An object may be at most {format_size(largest)} here.")
            return {} if pointer.oid in sound else objects.action(call, "upload", pointer)

        return objects.answer_batch(batch, blobs, verdict)

    async def _upload(self, call: Call) -> Response:
        def may_replace(holder: StoredBlob | None) -> None:
            if holder and holder.sha256 == call.id:  # other bytes under this name are no object, and block nobody
                limited_to_scope(call.grant)(holder)

        site, length = self.site, call.request.headers.get("content-length")
        upload = Upload(call.key_of(call.id), size=int(length) if length else None, digests={"sha256": call.id})
        body = body_of(call.request, site.settings.max_blob_size, "An object")
        upload = upload._replace(check=may_replace)
        written = await self._writer.put(OBJECTS, upload, body, call.grant.name)
        await self._wait_for_copies([written.blob.id], written.copies_wanted)
        return Response()

    async def _lock(self, call: Call) -> Response:
        def is_free(holder: StoredBlob | None) -> None:
            if holder:
                raise Taken(holder)

        async def content() -> AsyncIterator[bytes]:
            yield path.encode()

        path = check_key(call.message(LockRequest).path)
        if LOCKS not in {type.name for type in await self.site.catalog.types()}:
            async with self.site.administering() as connection:
                if await type_changes.add_type(connection, LOCKS):
                    await events.record(connection, Kind.TYPE_ADDED, call.grant.name, LOCKS)
        description = Description("text/plain; charset=utf-8", {"path": path})
        upload = Upload(locks.key_of(call, locks.id_of(path)), description, len(path.encode()), check=is_free)
        try:
            written = await self._writer.put(LOCKS, upload, content(), call.grant.name)
        except Taken as taken:
            return answer({"lock": locks.described(taken.lock), "message": taken.detail}, 409)
        await self._wait_for_copies([written.blob.id], written.copies_wanted)
        return answer({"lock": locks.described(written.blob)}, 201)

    async def _unlock(self, call: Call) -> Response:
        force, released = call.message(UnlockRequest).force, list[StoredBlob]()

        def may_release(lock: StoredBlob) -> None:
            if not locks.is_ours(call, lock):
                if not force:
                    raise GeoblobError("forbidden", f"The lock is {lock.created_by}'s. To break it, add --force.")
                call.grant.require_scope(Scope.WRITE)
            released.append(lock)

        if await locks.find(call, call.id):
            await trash.delete_keys(self.site, LOCKS, [locks.key_of(call, call.id)], call.grant.name, may_release)
        if not released:
            raise GeoblobError("not_found", f"{call.repo} has no such lock.")
        return answer({"lock": locks.described(released[0])})

    async def _wait_for_copies(self, ids: list[UUID], copies: int) -> None:
        await waiting.until_verified(self.site, ids, copies, _WAIT_FOR_COPIES, or_successors=True)
