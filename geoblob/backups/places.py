"""Where backups are kept: the contract, and a folder."""

import os
import stat
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Protocol

from shared.settings import Settings
from shared.store.folder.durable import sync_descriptor, sync_path
from shared.store.s3.aws import client_settings
from shared.tasks import in_thread
from shared.units import CHUNK
from shared.wire.errors import GeoblobError

UNFINISHED = ".part"
"""Ends the name of a file that is still being written, or whose writer was killed."""


class Place(Protocol):
    async def sizes(self) -> dict[str, int]:
        """The files that lie directly in it, with their sizes."""

    async def put(self, name: str, chunks: AsyncIterator[bytes], size: int) -> None:
        """Store a file, which appears whole and durable or not at all."""

    async def remove(self, name: str) -> None: ...


def place_at(place: Path | str, settings: Settings) -> Place:
    if isinstance(place, str):
        from geoblob.backups.bucket import BackupBucket  # a site without a bucket is spared obstore's memory

        return BackupBucket(place, settings)
    return Folder(place)


def check_place(settings: Settings) -> None:
    """Refuse a place for backups that no retry could make work."""
    if not (place := settings.backup_to):
        return
    if isinstance(place, str):
        client_settings(settings.model_copy(update={"storage": place}))
    inner, store = (f"{each.resolve() if isinstance(each, Path) else each}/" for each in (place, settings.store_place))
    if inner.startswith(store):
        raise GeoblobError("invalid_setting", f"--backup-to {place} is inside the store. Name a place outside it.")


async def chunks_of(file: BinaryIO) -> AsyncIterator[bytes]:
    file.seek(0)
    while chunk := await in_thread(file.read, CHUNK):
        yield chunk


class Folder:
    def __init__(self, path: Path) -> None:
        self._path = path

    async def sizes(self) -> dict[str, int]:
        return await in_thread(self._scan)

    async def put(self, name: str, chunks: AsyncIterator[bytes], size: int) -> None:
        draft = self._path / f"{name}{UNFINISHED}"
        try:
            with await in_thread(self._create, draft) as file:
                async for chunk in chunks:
                    await in_thread(file.write, chunk)
                await in_thread(self._publish, file, draft, name)
        finally:
            await self.remove(draft.name)

    async def remove(self, name: str) -> None:
        await in_thread(lambda: (self._path / name).unlink(missing_ok=True))

    def _scan(self) -> dict[str, int]:
        sizes = {}
        for path in self._path.iterdir() if self._path.exists() else ():
            with suppress(FileNotFoundError):  # another site's schedule has just removed it
                if stat.S_ISREG((found := path.lstat()).st_mode):
                    sizes[path.name] = found.st_size
        return sizes

    def _create(self, draft: Path) -> BinaryIO:
        self._path.mkdir(parents=True, exist_ok=True, mode=0o700)
        return open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600))

    def _publish(self, file: BinaryIO, draft: Path, name: str) -> None:
        file.flush()
        sync_descriptor(file.fileno())
        draft.replace(self._path / name)
        sync_path(self._path)
