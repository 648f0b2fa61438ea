"""Which blobs a copy or a move takes, and the key and the description that each of them gets."""

from collections.abc import AsyncIterator

from primary_service.blobs.upload import Description
from shared.db.catalog import Catalog, StoredBlob, live_in_folder
from shared.wire.blobs import Blob
from shared.wire.copying import CopyRequest
from shared.wire.errors import GeoblobError
from shared.wire.files import TOP_OF_TYPE
from shared.wire.folders import folder_named
from shared.wire.keys import check_any_key, check_prefix


class Renaming:
    def __init__(self, request: CopyRequest, *, move: bool) -> None:
        """Raises if a name is not valid, or if the target is the source or lies in it."""
        self.type, self.to_type = request.type, request.to_type or request.type
        self._name, self._to, self._to_folder = request.name, request.to, folder_named(check_prefix(request.to))
        if request.key is None:
            self._folder: str | None = folder_named(check_prefix(self._name))
            is_itself = self._to_folder.startswith(self._folder)
        else:
            self._folder = None
            is_itself = self.new_key(check_any_key(request.key)) == request.key
        if is_itself and self.type == self.to_type:
            raise GeoblobError("invalid_request", f"{self.type}/{self._name} cannot go onto or into itself.")
        self._has_own_blob = False
        self._keeps_outer_links = move and self.type == self.to_type
        self._first_copies: dict[str, str] = {}
        """For each hard link whose first key stays behind, the new key that is the first among its copies."""

    async def batches(self, catalog: Catalog) -> AsyncIterator[list[StoredBlob]]:
        """The blobs to take, in order of key. Raises if there is none."""
        if self._folder is None:
            blob = await catalog.find(StoredBlob, self.type, self._name)
            await self._require_no_folder(catalog, self.new_key(blob.key))
            yield [blob]
            return
        await catalog.check_type(self.type)
        # The blob that has the folder's own name goes first and alone, since another may get the same new key.
        if self._name != self._folder and (own := await catalog.live(StoredBlob, self.type, self._name)):
            await self._require_no_folder(catalog, self.new_key(own.key))
            self._has_own_blob = True
            yield [own]
        is_empty = not self._has_own_blob
        async for page in catalog.walk(StoredBlob, ("key",), *live_in_folder(self.type, self._folder)):
            if page:
                is_empty = False
                yield page
        if is_empty:
            raise GeoblobError("not_found", f"There is no blob under {self.type}/{self._name}.")

    async def _require_no_folder(self, catalog: Catalog, key: str) -> None:
        """Raise if a new blob would get the name of a folder, since the two could not both be pulled."""
        inside = await catalog.listing(Blob, ("key",), None, 1, *live_in_folder(self.to_type, f"{key}/"))
        if inside.items and not await catalog.live(Blob, self.to_type, key):
            name = f"{self.to_type}/{key}"
            raise GeoblobError("invalid_request", f"{name} is a folder. To go into it, add a slash: {name}/")

    def new_key(self, key: str) -> str:
        if self._folder is not None and key.startswith(self._folder):
            name = "" if key == TOP_OF_TYPE and not self._folder else key.removeprefix(self._folder)
            return self._to_folder + name or TOP_OF_TYPE
        return self._to + key[key.rstrip("/").rfind("/") + 1 :] if self._to == self._to_folder else self._to

    def require_outside(self, new_key: str) -> None:
        """Raise for a key in the source, as when `a` goes one level up and holds `a/a/x`. It could replace a source."""
        if self._folder is None or self.type != self.to_type:
            return
        if new_key.startswith(self._folder) or (self._has_own_blob and new_key == self._name):
            detail = f"{self.type}/{new_key} lies in the source. Go by way of another folder."
            raise GeoblobError("invalid_request", detail)

    def require_own_key(self, key: str) -> None:
        """Raise for a blob in the folder that would replace the copy of the one with the folder's own name."""
        if self._has_own_blob and key != self._name and self.new_key(key) == self.new_key(self._name):
            raise GeoblobError("key_taken", "Another blob of the source gets the same key.")

    def description_of(self, source: StoredBlob) -> Description:
        """The source's own, as in S3's copy. It must be asked for in order of key."""
        attributes = {name: value for name, value in source.attributes.items() if name != "upload_id"}
        if first := attributes.get("file", {}).get("same_as"):
            attributes["file"] = {name: value for name, value in attributes["file"].items() if name != "same_as"}
            if (new_first := self._new_first_key(first, source.key)) != self.new_key(source.key):
                attributes["file"]["same_as"] = new_first
        attributes["copy_of"] = str(source.id)
        return Description(source.content_type, source.metadata, source.modified_at, attributes)

    def _new_first_key(self, first: str, key: str) -> str:
        """The first key of a hard link's new blob. Only a move within a type stays linked to what it leaves."""
        if self._folder is not None and first.startswith(self._folder):
            return self.new_key(first)
        return first if self._keeps_outer_links else self._first_copies.setdefault(first, self.new_key(key))
