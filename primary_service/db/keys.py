"""Taking keys from their blobs, which go to the trash or stay as versions, as their type says."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Self
from uuid import UUID, uuid4

from primary_service.db import blobs
from primary_service.db.blobs import Holder, View
from shared.db import events, history, types
from shared.db.catalog import StoredBlob
from shared.db.engine import Connection
from shared.db.history import Entry
from shared.wire.admin import TypeRecord
from shared.wire.blobs import DEFAULT_CONTENT_TYPE
from shared.wire.events import Kind
from shared.wire.versions import VersionedBlob

_NO_CONTENT = {"size": 0, "sha256": sha256().hexdigest(), "content_type": DEFAULT_CONTENT_TYPE, "modified_at": None}


class LockedKeys:
    """Some keys of one type, which only this transaction can change."""

    def __init__(self, connection: Connection, type: TypeRecord, keys: Sequence[str], now: datetime, by: str) -> None:
        self.connection, self.type, self.keys, self.now, self.by = connection, type, keys, now, by
        self.holders: Mapping[str, Holder | StoredBlob] = {}
        self._null_versions: list[Entry] = []

    @classmethod
    async def lock(cls, connection: Connection, type: str, keys: Sequence[str], by: str) -> Self:
        """Raises if the site takes no writes, or the type is gone."""
        now = await blobs.lock_keys(connection, type, keys)
        return cls(connection, await types.require(connection, type), keys, now, by)

    async def read_holders(self, view: type[View], also_lock: Sequence[UUID] = ()) -> dict[str, View]:
        """Lock the states of all rows that may change, in one step, and return each key's live blob."""
        if self.type.has_versions and not self.type.versioning:
            self._null_versions = await history.null_versions(self.connection, self.type.name, self.keys)
        others = [*also_lock, *(entry.id for entry in self._null_versions)]
        self.holders = found = await blobs.holders(self.connection, view, self.type.name, self.keys, others)
        return found

    async def make_room(self, keys: Collection[str], replacing_null: Collection[str]) -> None:
        """Free these keys for new blobs."""
        await self._vacate(keys, replaced=True)
        await self._free_null_ids(keys, replacing_null)

    async def revive(self, ids: dict[str, UUID]) -> None:
        """Give each key to that version, or that blob from the trash."""
        await self._vacate(ids, replaced=True)
        await blobs.revive(self.connection, [*ids.values()], self.now, named=self.type.has_versions)
        await self.record(Kind.BLOB_RESTORED, ids.values())

    async def delete(self, keys: Collection[str], *, replacing_null: bool = False) -> dict[str, VersionedBlob]:
        """Leave these keys without a blob. Returns the delete markers, which only a type with versions gets."""
        await self._vacate(keys, replaced=False)
        if not self.type.has_versions:
            return {}
        await self._free_null_ids(keys, keys if replacing_null else ())
        # Versions are in the order of the times at which they lost their key, and the marker goes above them.
        made = {"created_at": self.now + timedelta(microseconds=1), "created_by": self.by, "metadata": {}}
        common = {"type": self.type.name, "versioned": self.type.versioning, **made, **_NO_CONTENT}
        markers = {key: VersionedBlob.model_validate({"id": uuid4(), "key": key, **common}) for key in keys}
        await blobs.add_markers(self.connection, [*markers.values()])
        return markers

    async def record(self, kind: Kind, ids: Collection[UUID]) -> None:
        """Record that this has happened to these blobs."""
        await events.record_of_blobs(self.connection, kind, ids, self.by, self.now)

    def stays_as_version(self, blob: Holder | VersionedBlob) -> bool:
        """Whether this blob is kept when it loses its key."""
        return self.type.versioning or blob.versioned or blob.holds_at(self.now)

    async def _vacate(self, keys: Collection[str], *, replaced: bool) -> None:
        holders, versioning = [self.holders[key] for key in keys if key in self.holders], self.type.versioning
        kept = {blob.id for blob in holders if self.stays_as_version(blob)}
        trashed = [blob.id for blob in holders if blob.id not in kept]
        await blobs.trash(self.connection, trashed, self.now, self.by, replaced=replaced)
        await blobs.keep_as_versions(
            self.connection, [*kept], self.now, self.by, replaced=replaced, named=not versioning
        )
        await self.record(Kind.BLOB_REPLACED if replaced else Kind.BLOB_DELETED, [blob.id for blob in holders])

    async def _free_null_ids(self, keys: Collection[str], replacing: Collection[str]) -> None:
        """While versioning is suspended, a new row is its key's `null` version.

        The old one gets its own id, or goes to the trash if it is a marker or S3's clients expect that.
        """
        old = [entry for entry in self._null_versions if entry.key in keys]
        going = {entry.id for entry in old if entry.is_marker or (entry.key in replacing and not entry.locked)}
        await blobs.name_versions(self.connection, [entry.id for entry in old if entry.id not in going])
        await blobs.trash(self.connection, [*going], self.now, self.by, replaced=False)
        await self.record(Kind.VERSION_DELETED, going)
