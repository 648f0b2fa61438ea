"""Making a folder mirror a prefix."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import UUID

from geoblob.client.pull import Pull, PullReport
from geoblob.client.target.places import InTheWay, make_folder, place_for, stands_for_folder, with_clashes
from geoblob.client.target.surplus import Surplus
from geoblob.client.target.tree import Tree, in_last_order
from geoblob.client.transfer import grouped
from shared.files import FileTrouble
from shared.wire.blobs import Blob
from shared.wire.errors import GeoblobError
from shared.wire.files import TOP_OF_TYPE
from shared.wire.keys import check_prefix, name_as_key
from shared.wire.replication import SMALL_BLOB

_THREADS = 4
_GROUP = 100

Named = tuple[Blob, str]
"""A blob, with its name inside the target."""


class FilePull(Pull):
    def run(self, prefix: str, path: str) -> PullReport:
        options = self._options
        self._tree, named = self._places(prefix, path)
        self._blocked: dict[str, tuple[Blob, InTheWay]] = {}
        self._last: list[Named] = []
        self._link_targets: dict[UUID, bytes] = {}
        self._surplus = None
        if options.delete:
            self._surplus = Surplus(self._tree.top, self._transfer, self._excluded, options.archive)
        if not options.dry_run:
            make_folder(self._tree.top)
            if options.archive and not prefix and not os.access(self._tree.top, os.W_OK):
                self._open_top()
        self._transfer.run(self._jobs(named), _THREADS)
        if self._surplus:
            self._delete(self._surplus)
        for blob, name in in_last_order(self._last):
            self._write_last(blob, name)
        advice = "" if options.delete else " Remove it, or have `pull --delete` remove all that is no blob's."
        for blob, obstacle in self._blocked.values():
            self._transfer.failed(blob.key, f"{obstacle}{advice}")
        self._report.would_download.sort()
        self._transfer.finish()
        return self._report

    def _places(self, prefix: str, path: str) -> tuple[Tree, Iterable[Named]]:
        """The folder to write into, and what to write."""
        tree_at = partial(Tree, transfer=self._transfer, archive=self._options.archive)
        # The user's own link leads where they mean. With -a, an earlier pull may have made it.
        is_link = self._options.archive and Path(path).is_symlink() and not path.endswith("/")
        if not isinstance(listed := self._listed(prefix), Blob):
            if is_link:
                detail = f"{path} is a symbolic link. Remove it or, to write where it leads, end it in a slash."
                raise GeoblobError("invalid_setting", detail)
            start = f"{check_prefix(prefix)}/".lstrip("/")
            tree = tree_at(Path(path), name_of=lambda _, key: key[len(start) :] if key.startswith(start) else None)
            return tree, self._without_clashes(listed)
        target = Path(path) if is_link else Path(path).resolve()
        if (target.is_dir() and not is_link) or path.endswith("/"):
            return tree_at(target), [(listed, listed.key.rpartition("/")[2])]
        return tree_at(target.parent), [(listed, name_as_key(target.name))]

    def _open_top(self) -> None:
        """Make a read-only target writable first. Without a prefix, its own blob is not the first in the listing."""
        with suppress(GeoblobError, OSError, FileTrouble):
            for blob in self._api.blobs(self._type, TOP_OF_TYPE, as_of=self._options.as_of):
                self._tree.prepare(blob, "")
                return

    def _without_clashes(self, named: Iterable[Named]) -> Iterator[Named]:
        for (blob, name), clash in with_clashes(named, lambda each: each[0].key):
            if clash:
                self._transfer.failed(blob.key, clash)
            else:
                yield blob, name

    def _jobs(self, named: Iterable[Named]) -> Iterator[Callable[[], None]]:
        for group in grouped(self._sorted_out(named), lambda each: each[0].size, _GROUP, SMALL_BLOB):
            yield partial(self._fetch, group)

    def _sorted_out(self, named: Iterable[Named]) -> Iterator[Named]:
        """Note the blobs that come last, and pass on those whose bytes may be needed: files and symbolic links."""
        for blob, name in named:
            with self._failing_alone(blob):
                if comes_last := self._tree.comes_last(blob):
                    if not self._options.dry_run:
                        self._tree.prepare(blob, name)
                    self._last.append((blob, name))
                    self._spare(name)
                if not stands_for_folder(blob):
                    self._transfer.found(blob.size)
                if not comes_last or (self._tree.is_symlink(blob) and not self._options.dry_run):
                    yield blob, name

    def _fetch(self, group: list[Named]) -> None:
        lacking = []
        for blob, name in group:
            with self._failing_alone(blob):
                if self._is_lacking(blob, name):
                    lacking.append((blob, name))
        contents = self._small_contents([blob for blob, _ in lacking])
        for blob, name in lacking:
            with self._failing_alone(blob):
                if self._tree.is_symlink(blob):
                    self._link_targets[blob.id] = contents.get(blob.id) or b"".join(self._read(blob, 0))
                else:
                    self._download(self._tree, blob, name, contents.get(blob.id))
                    self._transfer.copied(1, blob.size)
                    self._spare(name)

    def _is_lacking(self, blob: Blob, name: str) -> bool:
        """Whether its bytes must be fetched. If not, a file is counted here."""
        is_symlink = self._tree.is_symlink(blob)
        try:
            is_there = (self._tree.holds if is_symlink or self._options.dry_run else self._tree.keep)(blob, name)
        except InTheWay as obstacle:
            if not is_symlink:
                self._blocked[name] = blob, obstacle
            return is_symlink
        if not is_symlink and (is_there or self._options.dry_run):
            self._count(blob, was_copied=not is_there)
            self._spare(name)
            return False
        return not is_there

    def _write_last(self, blob: Blob, name: str) -> None:
        with self._failing_alone(blob):
            try:
                if self._options.dry_run:
                    was_copied = not self._tree.holds(blob, name)
                else:
                    content = self._link_targets.pop(blob.id, None)
                    was_copied = self._tree.write(blob, name, partial(self._read_unless, content, blob))
            except InTheWay as obstacle:
                if not (
                    was_copied := self._options.dry_run and self._options.delete and not self._report.delete_refused
                ):
                    self._blocked[name] = blob, obstacle
                    return
            if not stands_for_folder(blob):
                self._count(blob, was_copied=was_copied)

    def _count(self, blob: Blob, *, was_copied: bool) -> None:
        self._transfer.finished(blob.size, was_copied=was_copied)
        if was_copied and self._options.dry_run:
            self._report.would_download.append(blob.key)

    def _spare(self, name: str) -> None:
        if self._surplus:
            self._surplus.keep(name)

    def _delete(self, surplus: Surplus) -> None:
        """Delete the surplus, and put in place the blobs that it was in the way of."""
        report, paths = self._report, surplus.paths()
        if not report.may_delete(len(paths), "file", self._options.max_delete):
            return
        links = [name for blob, name in self._last if not stands_for_folder(blob)]
        if self._options.dry_run:
            report.deleted, report.would_delete = len(paths), paths
            while self._blocked:
                self._count(self._blocked.popitem()[1][0], was_copied=True)
        elif self._blocked:
            with TemporaryDirectory(prefix=".geoblob-", dir=self._tree.top) as aside:
                self._replace(surplus, paths, Tree(Path(aside), self._transfer, self._options.archive), links)
        else:
            report.deleted = surplus.delete(paths, links)

    def _replace(self, surplus: Surplus, paths: list[str], aside: Tree, links: list[str]) -> None:
        """Put blobs where surplus files are. They are downloaded first, so nothing is deleted for one that is lost."""

        def download(name: str) -> None:
            blob, _ = blocked = self._blocked.pop(name)
            with self._failing_alone(blob):
                self._download(aside, blob, name)
                self._blocked[name] = blocked

        self._transfer.run([partial(download, name) for name in self._blocked], _THREADS)
        if self._report.may_delete(len(paths), "file", None):
            self._report.deleted = surplus.delete(paths, [*self._blocked, *links])
            while self._blocked:
                name, (blob, _) = self._blocked.popitem()
                with self._failing_alone(blob):
                    place_for(aside.top, name).replace(place_for(self._tree.top, name))
                    self._transfer.copied(1, blob.size)

    def _download(self, tree: Tree, blob: Blob, name: str, content: bytes | None = None) -> None:
        try:
            tree.write_anew(blob, name, partial(self._read_unless, content, blob))
        except GeoblobError as error:
            if error.code != "precondition_failed":
                raise
            if tree.comes_last(successor := self._blob_of(blob.key)):  # it has been replaced since it was listed
                raise FileTrouble("It became a link while it was being read.") from None
            tree.write(successor, name, partial(self._read, successor))

    def _read_unless(self, content: bytes | None, blob: Blob, position: int) -> Iterable[bytes]:
        return self._read(blob, position) if content is None else [content[position:]]
