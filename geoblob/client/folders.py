"""One method for each route that treats blobs as a file system does: looking around, copying and moving."""

from collections.abc import Iterator
from typing import Any
from uuid import UUID

from geoblob.client.arguments import blob_path
from geoblob.client.session import Session
from shared.wire.blobs import WAIT_TIMEOUT, Page
from shared.wire.copying import Copied, DeletePreview
from shared.wire.folders import FolderEntry, Stat, Usage
from shared.wire.keys import check_any_key, check_type_name


class Folders(Session):
    def folder(self, type: str, prefix: str = "", *, starts_with: str = "") -> Iterator[FolderEntry]:
        """The blobs and the folders that lie directly in a folder, in byte order."""
        names = {"prefix": _checked(prefix), "starts_with": _checked(starts_with)}
        return self._pages(Page[FolderEntry], f"folders/{check_type_name(type)}", **names)

    def usage(self, type: str, prefix: str = "", *, limit: int = 1000) -> Usage:
        """How many live blobs and bytes a folder holds, and each of the first `limit` folders in it."""
        query = {"prefix": _checked(prefix), "limit": limit}
        return self._call(Usage, "GET", f"usage/{check_type_name(type)}", params=query, timeout=None)

    def stat(self, type: str, key: str) -> Stat:
        """The key's blob, with its lock and the state of this site's copy."""
        return self._call(Stat, "GET", blob_path("stat", type, key))

    def copy(
        self,
        type: str,
        *,
        key: str | None = None,
        prefix: str | None = None,
        to: str,
        to_type: str | None = None,
        overwrite: bool = True,
        dry_run: bool = False,
        wait: int = 0,
        timeout: float = WAIT_TIMEOUT,
    ) -> Copied:
        """Copy one blob, or all under a prefix, without moving bytes. A prefix's `failures` raise nothing."""
        options = {"overwrite": overwrite, "dry_run": dry_run, "wait": wait, "timeout": timeout}
        body = _named(type, key, prefix) | _target(to_type, to) | options
        return self._call(Copied, "POST", "copy", json=body, timeout=None)

    def move(
        self,
        type: str,
        *,
        key: str | None = None,
        prefix: str | None = None,
        to: str,
        to_type: str | None = None,
        overwrite: bool = True,
        dry_run: bool = False,
        wait: int = 0,
        timeout: float = WAIT_TIMEOUT,
    ) -> Copied:
        """Copy, and then delete each source, unless it or its copy has changed meanwhile."""
        options = {"overwrite": overwrite, "dry_run": dry_run, "wait": wait, "timeout": timeout}
        body = _named(type, key, prefix) | _target(to_type, to) | options
        return self._call(Copied, "POST", "move", json=body, timeout=None)

    def preview_delete(
        self,
        type: str,
        *,
        key: str | None = None,
        prefix: str | None = None,
        version: UUID | None = None,
        bypass_governance: bool = False,
    ) -> DeletePreview:
        """What `delete` or `delete_prefix` would take. Nothing changes."""
        body = _named(type, key, prefix) | {"version": version and str(version), "bypass_governance": bypass_governance}
        return self._call(DeletePreview, "POST", "trash/preview", json=body, timeout=None)


def _named(type: str, key: str | None, prefix: str | None) -> dict[str, Any]:
    return {"type": check_type_name(type), "key": key and _checked(key), "prefix": prefix and _checked(prefix)}


def _target(type: str | None, name: str) -> dict[str, Any]:
    return {"to_type": type and check_type_name(type), "to": _checked(name)}


def _checked(name: str) -> str:
    """Refuse a name that could not be sent, such as one that is not UTF-8. The site checks the rest."""
    return name and check_any_key(name)
