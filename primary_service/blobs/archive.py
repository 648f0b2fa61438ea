"""Turning a tar archive's members into blobs, a batch at a time."""

import tarfile
from collections.abc import AsyncIterable, Callable, Iterable
from contextlib import aclosing
from uuid import UUID

from primary_service.blobs.batch import WriteBatch, write_batch
from primary_service.blobs.compression import decompressed, sniff
from primary_service.blobs.ids import new_target
from primary_service.blobs.tar import BrokenArchive, TarMember, read_members
from primary_service.blobs.upload import Description, DigestMismatch, Upload, Written, limited_to_scope
from primary_service.site import Primary
from shared.db.catalog import StoredBlob
from shared.settings import Settings
from shared.store.contract import FileError
from shared.store.spool import spooled
from shared.units import format_size
from shared.wire.access import Grant
from shared.wire.blobs import ArchiveResult, Skipped, guess_content_type
from shared.wire.errors import GeoblobError, printable
from shared.wire.keys import check_prefix, join_key
from shared.wire.replication import BATCH_BYTES, BATCH_COUNT

NoteIds = Callable[[Iterable[UUID]], None]

_MAX_REPORTED = BATCH_COUNT
_WHY_SKIPPED = {tarfile.SYMTYPE: "It is a symbolic link."}


async def ingest_archive(
    site: Primary, type: str, prefix: str, body: AsyncIterable[bytes], by: Grant, note: NoteIds | None
) -> ArchiveResult:
    """Store the members that the token may write, and give their ids to `note`."""
    by.require(type, prefix or by.prefix)
    await site.catalog.check_type(type)
    async with write_batch(site, stop_at_mismatch=True) as batch:
        unpacker = _Unpacker(site, batch, type, check_prefix(prefix), by, note)
        try:
            await unpacker.unpack(body)
        except (BrokenArchive, DigestMismatch) as error:
            cause = (
                f"{error.key} does not match the checksum in its header" if isinstance(error, DigestMismatch) else error
            )
            stored = unpacker.result.stored
            detail = f"The archive is broken: {cause}. Members stored before the break: {stored}."
            raise GeoblobError("broken_archive", detail, stored=stored) from None
        except GeoblobError as error:
            error.extra["stored"] = unpacker.result.stored
            raise
        return unpacker.result


def _after_last_dots(link_target: str) -> str:
    """A hard link's target as GNU tar takes it: without all up to its last `..`."""
    return f"/{link_target}".rpartition("/../")[2]


class _Budget:
    def __init__(self, limits: Settings) -> None:
        self._limits = limits
        self._members = self._unpacked_bytes = 0

    def spend(self, *, members: int, size: int) -> None:
        limits = self._limits
        self._members += members
        self._unpacked_bytes += size
        if self._members > limits.max_archive_members:
            raise GeoblobError("too_large", f"An archive may have at most {limits.max_archive_members} members here.")
        if size > limits.max_blob_size:
            raise GeoblobError("too_large", f"A blob may be at most {format_size(limits.max_blob_size)} here.")
        if self._unpacked_bytes > limits.max_archive_size:
            raise GeoblobError("too_large", f"An archive may unpack to {format_size(limits.max_archive_size)} here.")


class _Unpacker:
    def __init__(
        self, site: Primary, batch: WriteBatch, type: str, prefix: str, by: Grant, note: NoteIds | None
    ) -> None:
        self._note = note
        self._check = limited_to_scope(by)
        self.result = ArchiveResult()
        self._site, self._batch, self._type, self._prefix, self._by = site, batch, type, prefix, by
        self._budget = _Budget(site.settings)
        self._uncommitted: set[str] = set()
        # Hashes of what this archive stored, so that a hard link cannot pick up another writer's blob.
        self._stored: set[int] = set()

    async def unpack(self, body: AsyncIterable[bytes]) -> None:
        format, body = await sniff(body)
        if not format:
            return await self._take_all(body)
        # Damage to compressed data garbles members, and shows only in a later checksum. So rehearse first.
        async with spooled(body, self._batch.drafts.folder) as read:
            rehearsal = _Budget(self._site.settings)
            async with aclosing(read()) as chunks:
                async for member in read_members(decompressed(format, chunks)):
                    rehearsal.spend(members=1, size=member.size)
            async with aclosing(read()) as chunks:
                return await self._take_all(decompressed(format, chunks))

    async def _take_all(self, plain: AsyncIterable[bytes]) -> None:
        try:
            async for member in read_members(plain):
                await self._take(member)
            await self._batch.flush()
        except (BrokenArchive, DigestMismatch):
            await self._commit()
            raise
        await self._commit()

    async def _take(self, member: TarMember) -> None:
        self._budget.spend(members=1, size=member.size)
        if member.kind == tarfile.DIRTYPE:
            return None
        if member.kind not in (tarfile.REGTYPE, tarfile.LNKTYPE):
            return self._skip(member.name, _WHY_SKIPPED.get(member.kind, "It is not a regular file."))
        try:
            key = self._key(member.name)
            self._by.require(self._type, key)
            target = self._key(_after_last_dots(member.link_target)) if member.kind == tarfile.LNKTYPE else None
        except GeoblobError as error:
            return self._skip(member.name, error.detail)

        if key in self._uncommitted or target in self._uncommitted:
            await self._commit()
        self._uncommitted.add(key)
        if target:
            await self._take_link(key, member, target)
        else:
            await self._batch.put(self._upload_of(key, member), member.content)
        if len(self._uncommitted) >= BATCH_COUNT or self._batch.size >= BATCH_BYTES:
            await self._commit()
        return None

    async def _take_link(self, key: str, member: TarMember, target: str) -> None:
        original = await self._site.catalog.live(StoredBlob, self._type, target)
        if not original or hash((target, original.sha256)) not in self._stored:
            return self._skip(member.name, "It is a hard link to something that this archive did not store.")
        self._budget.spend(members=0, size=original.size)
        try:
            async with aclosing(self._site.store.read(original.file_name)) as chunks:
                draft = await self._batch.drafts.write(new_target(original.size), chunks)
        except FileError:
            raise self._site.no_copy(original) from None
        if draft.sha256 != original.sha256:
            raise self._site.no_copy(original)
        member = member._replace(modified_at=original.modified_at)  # they are one file
        return self._batch.add(self._upload_of(key, member), draft)

    def _key(self, name: str) -> str:
        """The key at which GNU tar would put this name: it passes over spare slashes and `.`, and refuses `..`."""
        return join_key(self._prefix, "/".join(part for part in name.split("/") if part not in ("", ".")))

    def _skip(self, name: str, reason: str) -> None:
        self.result.skipped_count += 1
        if len(self.result.skipped) < _MAX_REPORTED:
            self.result.skipped.append(Skipped(name=printable(name[:1100]), reason=reason))

    def _upload_of(self, key: str, member: TarMember) -> Upload:
        description = Description(guess_content_type(key), {}, member.modified_at)
        return Upload(key, description, member.size, {"sha256": member.sha256} if member.sha256 else {}, self._check)

    async def _commit(self) -> None:
        self._uncommitted = set()
        results = await self._batch.commit(self._type, self._by.name)
        stored = [result.blob for result in results.values() if isinstance(result, Written)]
        self._stored.update(hash((blob.key, blob.sha256)) for blob in stored)
        self.result.stored += len(stored)
        self.result.bytes += sum(blob.size for blob in stored)
        if self._note:
            self._note(blob.id for blob in stored)
        for key, result in results.items():
            if isinstance(result, GeoblobError):
                if result.code != "forbidden":
                    raise result
                self._skip(key, result.detail)
