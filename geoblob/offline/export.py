"""Writing a site's blobs out as named files, straight from its database and store."""

import errno
import os
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TextIO, TypeVar

from anyio.from_thread import BlockingPortal, start_blocking_portal
from pydantic import Field

from geoblob.client.target.places import InTheWay, NoFileName, make_folder, name_under, stands_for_folder, with_clashes
from geoblob.client.target.tree import Tree, in_last_order
from geoblob.client.transfer import Progress, Transfer, TransferReport
from geoblob.host.database import existing_site
from shared.db.catalog import StoredBlob
from shared.files import FileTrouble
from shared.settings import Settings
from shared.site import Site
from shared.store.contract import FileError
from shared.wire.blobs import manifest_line
from shared.wire.errors import GeoblobError

Item = TypeVar("Item")

# In capitals, which no type's name has.
MANIFEST = "SHA256SUMS"
BY_ID = "BY-ID"

_THREADS = 8


class ExportReport(TransferReport):
    excluded: int = Field(default=0, description="Live blobs that this site excludes, and so has no copy of.")


class _Listed(StoredBlob):
    expected: bool
    has_copy: bool


def export(
    settings: Settings, folder: Path, place: tuple[str, str] | None, progress: Progress, archive: bool = False
) -> ExportReport:
    """Write out the blobs under `place`, a type and a prefix, or with None every blob."""
    with (
        existing_site(settings) as site,
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(site.attached()),
    ):
        portal.call(site.store.check)
        if isinstance(store := site.settings.store_place, Path) and folder.resolve().is_relative_to(store.resolve()):
            raise GeoblobError("invalid_setting", f"{folder} is inside the store. Name a folder outside it.")
        if place and not portal.call(site.catalog.page, StoredBlob, *place, None, 1).items:
            raise GeoblobError("not_found", f"There is no blob under {'/'.join(place)}.")
        places = [place] if place else [(type.name, "") for type in portal.call(site.catalog.types)]
        make_folder(folder)
        (draft := folder / f".{MANIFEST}.part").unlink(missing_ok=True)  # it could be a link
        with draft.open("x", encoding="utf-8") as manifest:
            if place:
                manifest.writelines(_lines_outside(folder / MANIFEST, "/".join(place).rstrip("/")))
            report = _Export(site, portal, folder, manifest, progress, archive).run(places)
            manifest.flush()
            os.fsync(manifest.fileno())
        draft.replace(folder / MANIFEST)
        return report


def _lines_outside(manifest: Path, place: str) -> Iterator[str]:
    """An earlier manifest's lines for other places, so that several exports can fill one folder."""
    start = manifest_line("", place).removeprefix("\\").strip(" \n")
    with suppress(FileNotFoundError), manifest.open(encoding="utf-8", newline="\n") as lines:
        yield from (line for line in lines if not line.partition("  ")[2].startswith((f"{start}/", f"{start}\n")))


class _Export:
    def __init__(
        self, site: Site, portal: BlockingPortal, folder: Path, manifest: TextIO, progress: Progress, archive: bool
    ) -> None:
        self._site, self._portal, self._folder, self._manifest = site, portal, folder, manifest
        self._transfer = Transfer(progress)
        self._report = self._transfer.report = ExportReport()
        self._tree = Tree(folder, self._transfer, archive, lambda blob, key: f"{blob.type}/{key}")
        self._last: list[tuple[StoredBlob, str]] = []
        self._lines: list[str] = []

    def run(self, places: list[tuple[str, str]]) -> ExportReport:
        self._transfer.run((job for place in places for job in self._jobs(*place)), _THREADS)
        for blob, name in in_last_order(self._last):
            self._export(blob, name, None)
        self._write_lines()
        self._transfer.finish()
        return self._report

    def _blobs(self, type: str, prefix: str) -> Iterator[StoredBlob]:
        """The live blobs that this site has or should have. The others are counted."""
        for page in self._iterate(self._site.catalog.pages(_Listed, type, prefix)):
            here = [blob for blob in page if blob.expected or blob.has_copy]
            self._report.excluded += len(page) - len(here)
            yield from here

    def _jobs(self, type: str, prefix: str) -> Iterator[Callable[[], None]]:
        for blob, clash in with_clashes(self._blobs(type, prefix), lambda blob: blob.key):
            name = f"{type}/{name_under('', blob.key)}"
            self._transfer.found(blob.size)
            comes_last = False
            with suppress(OSError, FileTrouble):  # writing it meets the same trouble, and reports it
                if comes_last := not clash and self._tree.comes_last(blob):
                    self._tree.prepare(blob, name)
            if comes_last:
                self._last.append((blob, name))
                continue
            yield partial(self._export, blob, name, clash)
            self._write_lines()

    def _export(self, blob: StoredBlob, name: str, obstacle: str | None) -> None:
        """Write one blob, or report why not. If its key can be no file's name, it is written under its id."""
        try:
            if not (obstacle := obstacle or self._write_if_possible(blob, name)):
                return
            is_file = blob.attributes.get("file", {}).keys().isdisjoint(("kind", "same_as"))
            plain = {"key": str(blob.id)} | ({} if is_file else {"attributes": {"file": {"mode": 0o600}}})
            self._write(blob.model_copy(update=plain), f"{BY_ID}/{blob.id}")
            self._transfer.failed(name, f"{obstacle} The blob is in {BY_ID}/{blob.id} instead.")
        except FileError as error:
            self._transfer.failed(name, f"This site has no good copy: {error}.")
        except FileTrouble as trouble:
            self._transfer.failed(name, str(trouble))
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise GeoblobError("unwritable_target", f"{self._folder} is full. Free space and go on.") from None
            self._transfer.failed(name, error)

    def _write_if_possible(self, blob: StoredBlob, name: str) -> str | None:
        """Write the file, or return why no file can have this name."""
        try:
            self._write(blob, name)
        except NoFileName as obstacle:
            return str(obstacle)
        except InTheWay as obstacle:
            return f"{obstacle} Remove that, or export into an empty folder; `geoblob pull --delete` would remove it."
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:
                raise
            return "Its name is too long for a file."
        return None

    def _write(self, blob: StoredBlob, name: str) -> None:
        def read(start: int) -> Iterator[bytes]:
            return self._iterate(self._site.store.read(blob.file_name, start, blob.size))

        was_copied = self._tree.write(blob, name, read)
        if not stands_for_folder(blob):
            self._transfer.finished(blob.size, was_copied=was_copied)
        if self._tree.is_regular(blob):  # `sha256sum` would follow a link, and hang on a pipe
            self._lines.append(manifest_line(blob.sha256, name))

    def _write_lines(self) -> None:
        """Add the finished files to the manifest. Only the main thread does, since a text file is not safe to share."""
        while self._lines:
            self._manifest.write(self._lines.pop(0))

    def _iterate(self, items: AsyncGenerator[Item]) -> Iterator[Item]:
        async def following() -> Item | None:
            return await anext(items, None)

        while (item := self._portal.call(following)) is not None:
            yield item
