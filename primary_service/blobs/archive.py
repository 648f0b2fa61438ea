"""Turning a tar archive's members into blobs, a batch at a time."""

import tarfile
from collections.abc import AsyncIterable, Callable, Iterable
from contextlib import aclosing
from uuid import UUID

from primary_service.blobs.compression import decompressed, sniff
from primary_service.blobs.ids import new_target
from primary_service.blobs.ingest import Description, Upload, Written, commit, within
from primary_service.blobs.tar import BrokenArchive, Member, read_members
from primary_service.site import Primary
from shared.db.catalog import StoredBlob
from shared.settings import Settings
from shared.store.base import Draft, Drafts, FileError
from shared.store.small_files import SmallFiles
from shared.units import format_size
from shared.wire.access import Grant
from shared.wire.blobs import ArchiveResult, Skipped, guess_content_type
from shared.wire.errors import GeoblobError, printable
from shared.wire.keys import check_prefix, join_key
from shared.wire.replication import BATCH_BYTES, BATCH_COUNT

NoteIds = Callable[[Iterable[UUID]], None]

_MAX_REPORTED = BATCH_COUNT  # all that `push` sends at once
_WHY_SKIPPED = {tarfile.SYMTYPE: "It is a symbolic link."}


async def ingest_archive(
    site: Primary, type: str, prefix: str, body: AsyncIterable[bytes], by: Grant, note: NoteIds | None
) -> ArchiveResult:
    """Members that the token may not write are skipped. `note` is given the ids of the rest."""
    by.require(type, prefix or by.prefix)
    await site.catalog.check_type(type)
    async with site.store.drafts() as drafts:
        unpacker = _Unpacker(site, drafts, type, check_prefix(prefix), by, note)
        try:
            await unpacker.unpack(body)
        except BrokenArchive as error:
            stored = unpacker.result.stored
            detail = f"The archive is broken: {error}. Members stored before the break: {stored}."
            raise GeoblobError("broken_archive", detail, stored=stored) from None
        except GeoblobError as error:
            error.extra["stored"] = unpacker.result.stored
            raise
        return unpacker.result


def _after_last_dots(link_target: str) -> str:
    """GNU tar drops all of a hard link's target up to its last `..`."""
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
    def __init__(self, site: Primary, drafts: Drafts, type: str, prefix: str, by: Grant, note: NoteIds | None) -> None:
        self._note = note
        self._check = within(by)
        self.result = ArchiveResult()
        self._site, self._drafts, self._type, self._prefix, self._by = site, drafts, type, prefix, by
        self._budget = _Budget(site.settings)
        self._small = SmallFiles(drafts, site.store.group_bytes, self._add)
        self._uncommitted: set[str] = set()
        self._batch: list[Upload] = []
        self._batch_bytes = 0
        # Hashes of what this archive stored, so that a hard link cannot pick up another writer's blob.
        self._stored: set[int] = set()

    async def unpack(self, body: AsyncIterable[bytes]) -> None:
        format, body = await sniff(body)
        if not format:
            return await self._take_all(body)
        # Damage to compressed data garbles members, and shows only in a later checksum. So rehearse first.
        spooled = await self._drafts.spool(body)
        rehearsal = _Budget(self._site.settings)
        async with aclosing(spooled()) as chunks:
            async for member in read_members(decompressed(format, chunks)):
                rehearsal.spend(members=1, size=member.size)
        async with aclosing(spooled()) as chunks:
            return await self._take_all(decompressed(format, chunks))

    async def _take_all(self, plain: AsyncIterable[bytes]) -> None:
        try:
            async for member in read_members(plain):
                await self._take(member)
        except BrokenArchive:
            await self._commit()
            raise
        await self._commit()

    async def _take(self, member: Member) -> None:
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
        elif isinstance(member.content, bytes):
            await self._small.add((key, member), new_target(), member.content)
        else:
            self._add((key, member), await self._drafts.write(new_target(member.size), member.content))
        if len(self._uncommitted) >= BATCH_COUNT or self._batch_bytes >= BATCH_BYTES:
            await self._commit()
        return None

    async def _take_link(self, key: str, member: Member, target: str) -> None:
        original = await self._site.catalog.live(StoredBlob, self._type, target)
        if not original or hash((target, original.sha256)) not in self._stored:
            return self._skip(member.name, "It is a hard link to something that this archive did not store.")
        self._budget.spend(members=0, size=original.size)
        try:
            async with aclosing(self._site.store.read(original.file_name)) as chunks:
                draft = await self._drafts.write(new_target(original.size), chunks)
        except FileError:
            raise self._site.no_copy(original) from None
        if draft.sha256 != original.sha256:
            raise self._site.no_copy(original)
        return self._add((key, member._replace(modified_at=original.modified_at)), draft)  # they are one file

    def _key(self, name: str) -> str:
        """The key at which GNU tar would put this name: it passes over spare slashes and `.`, and refuses `..`."""
        return join_key(self._prefix, "/".join(part for part in name.split("/") if part not in ("", ".")))

    def _skip(self, name: str, reason: str) -> None:
        self.result.skipped_count += 1
        if len(self.result.skipped) < _MAX_REPORTED:
            self.result.skipped.append(Skipped(name=printable(name[:1100]), reason=reason))

    def _add(self, named: tuple[str, Member], draft: Draft) -> None:
        key, member = named
        if member.sha256 not in (None, draft.sha256):
            raise BrokenArchive(f"{key} does not match the checksum in its header")
        self._batch.append(
            Upload(key, draft, Description(guess_content_type(key), {}, member.modified_at), self._check)
        )
        self._batch_bytes += draft.size

    async def _commit(self) -> None:
        await self._small.write()
        uploads, self._batch, self._batch_bytes, self._uncommitted = self._batch, [], 0, set()
        if uploads:
            results = await commit(self._site, self._drafts, self._type, uploads, self._by.name)
            stored = [result.blob for result in results if isinstance(result, Written)]
            self._stored.update(hash((blob.key, blob.sha256)) for blob in stored)
            self.result.stored += len(stored)
            self.result.bytes += sum(blob.size for blob in stored)
            if self._note:
                self._note(blob.id for blob in stored)
            for upload, result in zip(uploads, results, strict=True):
                if isinstance(result, GeoblobError):
                    if result.code != "forbidden":
                        raise result
                    self._skip(upload.key, result.detail)
