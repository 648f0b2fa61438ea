"""A store's folder: its layout, its marker, and what its errors mean. Everything here blocks."""

import errno
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import UUID

from shared.store.contract import FileError, FileMissing, Marker
from shared.store.folder import durable, scratch
from shared.store.layout import MARKER, name_at, path_of, require_own
from shared.wire.errors import GeoblobError, printable

SCRATCH = "tmp"
_MARKER_SIZE = 256  # within one sector, so that overwriting it is atomic and needs no free space

# Errors that say nothing about the one file that met them.
_FULL = {errno.ENOSPC, errno.EDQUOT}
_OF_THE_SITE = {*_FULL, errno.EROFS, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOTCONN, errno.ESTALE}


class Disk:
    def __init__(self, root: Path, owner: UUID) -> None:
        self.root = root
        self._root = str(root)
        self._owner = owner
        self._unsynced_folders: set[str] = set()

    def path(self, name: str) -> str:
        return f"{self._root}/{path_of(name)}"

    def walk(self) -> Iterator[str]:
        folders = [str(self.root)]
        skipped = {f"{self.root}/{name}" for name in (MARKER, "lost+found")}
        scratch_folder = f"{self.root}/{SCRATCH}"
        while folders:
            with self.as_site_problem(), suppress(FileNotFoundError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    is_draft = os.path.dirname(entry.path) == scratch_folder and scratch.OURS.fullmatch(entry.name)
                    if is_draft or entry.path in skipped:
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    else:
                        yield name_at(entry.path[len(self._root) + 1 :])

    def read_marker(self) -> Marker | None:
        with self.as_site_problem():
            try:
                return Marker.model_validate_json((self.root / MARKER).read_bytes())
            except (FileNotFoundError, ValueError):
                return None

    def write_marker(self, marker: Marker, update: bool) -> None:
        try:
            if not update:
                durable.make_folder(self.root)
            flags = os.O_WRONLY if update else os.O_WRONLY | os.O_CREAT
            with open(os.open(self.root / MARKER, flags, 0o666), "wb", buffering=0) as file:
                file.write(marker.model_dump_json().encode().ljust(_MARKER_SIZE - 1) + b"\n")
            durable.sync_path(self.root / MARKER)
            durable.sync_path(self.root)
        except OSError as error:
            if update:
                self.check()
            raise self._site_problem(error) from error

    def check(self) -> None:
        require_own(self.read_marker(), self._owner, self.root, "Check --storage and its mount. If this is a new disk")

    def sync_folders(self, folders: Collection[str], witness: int) -> None:
        try:
            durable.sync_files(folders, witness)
        except OSError:
            self._unsynced_folders.update(folders)
            raise

    def repeat_failed_syncs(self) -> None:
        """Raise until the folders whose sync failed have been synced: a file in one may be lost in a power cut."""
        for folder in list(self._unsynced_folders):
            with self.as_site_problem(), suppress(FileNotFoundError):
                durable.sync_path(folder)
            self._unsynced_folders.discard(folder)

    def remove(self, names: Iterable[str]) -> dict[str, FileError]:
        failures = {}
        for name in names:
            try:
                os.unlink(self.path(name))
            except FileNotFoundError:
                pass
            except OSError as error:
                failures[name] = self.file_error(error)
        return failures

    def file_error(self, error: OSError) -> FileError:
        """Blame one file, but only if the store around it is in order: a lost mount must not look like lost blobs."""
        if error.errno in _OF_THE_SITE:
            raise self._site_problem(error) from error
        self.check()
        return (FileMissing if isinstance(error, FileNotFoundError) else FileError)(_reason(error))

    @contextmanager
    def as_site_problem(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._site_problem(error) from error

    def _site_problem(self, error: OSError) -> GeoblobError:
        if error.errno in _FULL:
            return GeoblobError("store_full", f"The store {self.root} is full. Free some space on its disk.")
        return GeoblobError("store_unavailable", f"Cannot use the store {self.root}: {_reason(error)}.")


def _reason(error: OSError) -> str:
    return printable((error.strerror or str(error))[:200])
