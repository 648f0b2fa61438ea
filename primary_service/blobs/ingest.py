"""The only write path: drafts become blobs."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from primary_service.db import blobs
from primary_service.db.tables import SCHEMA
from primary_service.site import Primary
from shared.db.catalog import StoredBlob
from shared.db.columns import among
from shared.store.base import Draft, Drafts, FileError
from shared.wire.access import Grant, Scope
from shared.wire.blobs import DEFAULT_CONTENT_TYPE, Blob
from shared.wire.errors import GeoblobError
from shared.work.moves import lock_rows

Precondition = Callable[[StoredBlob | None], None]
"""Given a key's live blob, raises if the write must not happen."""


def always(holder: StoredBlob | None) -> None:
    pass


class MayNotOverwrite(GeoblobError):
    """Refuses only other bytes. The same ones are the repeat of an upload whose answer was lost."""


def within(grant: Grant, check: Precondition = always) -> Precondition:
    """Extend a precondition so that a `create` token cannot overwrite a key."""

    def only_new(holder: StoredBlob | None) -> None:
        check(holder)
        if holder:
            detail = f"The key has another blob, and the token {grant.name} may only write new keys."
            raise MayNotOverwrite("forbidden", detail)

    return check if grant.has(Scope.WRITE) else only_new


class Description(NamedTuple):
    """What a writer says about its bytes."""

    content_type: str = DEFAULT_CONTENT_TYPE
    metadata: Mapping[str, str] = {}
    modified_at: datetime | None = None


class Upload(NamedTuple):
    key: str
    draft: Draft
    description: Description
    check: Precondition = always


class Written(NamedTuple):
    blob: Blob
    new_key: bool


async def commit(
    site: Primary, drafts: Drafts, type: str, uploads: Sequence[Upload], by: str
) -> list[Written | GeoblobError]:
    """Make each upload its key's blob. The keys must differ. On return the bytes and rows are durable.

    An upload that fails by itself gets the error as its result. If this raises, none is acknowledged.
    """
    staged = await drafts.stage([upload.draft for upload in uploads])  # before the locks, since a store can be slow
    keys = [upload.key for upload in uploads]
    async with site.db.transaction() as connection:
        now = await blobs.lock_keys(connection, type, keys)
        holders = await blobs.holders(connection, type, keys)
        written: list[Written | GeoblobError] = []
        new, kept, replaced, redescribed = [], [], [], []
        rewritten = {}
        for (key, _, description, check), draft in zip(uploads, staged, strict=True):
            holder = holders.get(key)
            try:
                check(holder)
            except GeoblobError as refusal:
                if isinstance(refusal, MayNotOverwrite) and holder and holder.sha256 == draft.sha256:
                    written.append(Written(holder, new_key=False))
                    if holder.suspect or not holder.readable:
                        rewritten[holder.id] = draft
                else:
                    written.append(refusal)
                continue
            if holder and holder.sha256 == draft.sha256:
                # The same bytes keep their id. They still replace the file, which heals damage that nobody has seen.
                blob: Blob = holder.model_copy(update=description._asdict())
                rewritten[holder.id] = draft
                redescribed.append(blob)
            else:
                content = {"id": draft.name, "size": draft.size, "sha256": draft.sha256, **description._asdict()}
                blob = Blob(type=type, key=key, created_at=now, created_by=by, **content)
                new.append(blob)
                kept.append(draft)
                if holder:
                    replaced.append(holder.id)
            written.append(Written(blob, holder is None))

        await blobs.bury(connection, replaced, now, by, replaced=True)
        await blobs.add(connection, new)
        await blobs.redescribe(connection, redescribed, now)
        drafts.keep(kept)  # from here on a failure may hide a commit, so it must remove nothing
    site.after_write()
    if not (failures := await _heal(site, drafts, rewritten) if rewritten else {}):
        return written
    return [failures.get(result.blob.id, result) if isinstance(result, Written) else result for result in written]


async def commit_one(site: Primary, drafts: Drafts, type: str, upload: Upload, by: str) -> Written:
    [result] = await commit(site, drafts, type, [upload], by)
    if isinstance(result, GeoblobError):
        raise result
    return result


async def _heal(site: Primary, drafts: Drafts, copies: Mapping[UUID, Draft]) -> dict[UUID, GeoblobError]:
    """The other uploads are committed by now, so a failure here must be that of these alone."""
    try:
        _, failures = await replace_copies(site, drafts, copies)
    except GeoblobError as error:
        return dict.fromkeys(copies, error)
    return {id: error.as_problem() for id, error in failures.items()}


async def replace_copies(
    site: Primary, drafts: Drafts, copies: Mapping[UUID, Draft]
) -> tuple[list[UUID], dict[UUID, FileError]]:
    """Replace the files of known blobs with copies that match their checksums. Returns those done, and the failures."""
    known = SCHEMA.select_columns("id", "file_name", "sha256").where(among(SCHEMA.blobs.c.id, [*copies]), SCHEMA.held)
    async with site.db.transaction() as connection:
        await lock_rows(connection, SCHEMA.states, [*copies])  # keeps the purge out
        matching = [row for row in await connection.execute(known) if copies[row.id].sha256 == row.sha256]
        failures = await site.db.during(connection, drafts.place({row.file_name: copies[row.id] for row in matching}))
        placed = [row.id for row in matching if row.file_name not in failures]
        await site.verification.fire_on(connection, "replace", placed)
    site.after_write()
    return placed, {row.id: failures[row.file_name] for row in matching if row.file_name in failures}
