"""What all copying of files has in common: its report, its progress, and running a few jobs at once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from threading import Event, Lock
from typing import TypeVar

from pydantic import Field

from geoblob.client.retries import Retries
from shared.units import count_of
from shared.wire.errors import GeoblobError, printable
from shared.wire.model import Model
from shared.wire.replication import SMALL_BLOB

Item = TypeVar("Item")


class Failure(Model):
    name: str
    reason: str


class TransferReport(Model):
    copied: int = 0
    bytes: int = 0
    unchanged: int = 0
    retimed: int = Field(
        default=0, description="Of the unchanged, those whose blob has taken the file's new time or mode."
    )
    unchecked: int = Field(default=0, description="Of the copied, objects whose server offered no checksum.")
    failures: list[Failure] = Field(default=[])
    left_out: list[str] = Field(default=[], description="Folders in which a site's own files were passed over.")


class MirrorReport(TransferReport):
    """Of a transfer that may also delete."""

    deleted: int = 0
    delete_refused: str | None = Field(default=None, description="Why nothing was deleted, although it was asked for.")
    would_delete: list[str] = Field(default=[], description="In a dry run, what `deleted` counts.")

    def may_delete(self, count: int, noun: str, most: int | None) -> bool:
        """Apply the guards of `--delete`, and note which one refuses."""
        if count and self.failures:
            self.delete_refused = (
                f"{count_of(count, noun)} would go, but not every file was copied. See to those first."
            )
        elif most is not None and count > most:
            self.delete_refused = f"{count_of(count, noun)} would go, which is more than --max-delete {most}."
        return not self.delete_refused


@dataclass(frozen=True)
class MirrorOptions:
    exclude: Sequence[str] = ()
    archive: bool = False
    checksum: bool = False
    delete: bool = False
    max_delete: int | None = None
    dry_run: bool = False


class Progress:
    """Override these to watch a transfer. Any thread may call them."""

    def found(self, size: int) -> None:
        """One more file is to be copied."""

    def moved(self, size: int) -> None:
        """This many more bytes have travelled."""

    def retrying(self, error: GeoblobError) -> None:
        """A request has failed, and will be sent again."""

    def warning(self, text: str) -> None:
        """A watch has met trouble, and goes on."""

    def waiting(self, secondaries: int) -> None:
        """All is uploaded, and this many secondaries are to verify it."""


class Abandoned(Exception):
    """Another part of the transfer has failed, or the user has interrupted it."""


class Transfer:
    def __init__(self, progress: Progress) -> None:
        self.report = TransferReport()
        self._progress = progress
        self._lock = Lock()
        self._abandoned = Event()
        self.failed_names: list[str] = []
        """The failures' names as they were given. The report has them in printable form."""
        self.retry = Retries(self._pause)

    def found(self, size: int) -> None:
        self._progress.found(size)

    def raise_if_abandoned(self) -> None:
        if self._abandoned.is_set():
            raise Abandoned

    def moved(self, size: int) -> None:
        self.raise_if_abandoned()
        self._progress.moved(size)

    def watched(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self.moved(len(chunk))
            yield chunk

    def hashing(self, size: int) -> None:
        """Like `moved`, for bytes that are only being hashed, and so count as no progress."""
        self.raise_if_abandoned()

    def copied(self, count: int, size: int) -> None:
        with self._lock:
            self.report.copied += count
            self.report.bytes += size

    def unchanged(self, count: int, *, retimed: int = 0) -> None:
        with self._lock:
            self.report.unchanged += count
            self.report.retimed += retimed

    def unchecked(self, count: int) -> None:
        with self._lock:
            self.report.unchecked += count

    def finished(self, size: int, *, was_copied: bool) -> None:
        """Count one file, as copied or as unchanged."""
        if was_copied:
            self.copied(1, size)
        else:
            self.unchanged(1)

    def failed(self, name: str, reason: str | OSError) -> None:
        text = reason if isinstance(reason, str) else f"{reason.strerror or reason}."
        self.failed_names.append(name)
        self.report.failures.append(Failure(name=printable(name), reason=text))

    def left_out(self, folder: str, keys: Iterable[str] = ()) -> None:
        self.report.left_out.append(printable(folder))

    def run(self, jobs: Iterable[Callable[[], None]], threads: int) -> TransferReport:
        """Run the jobs, until the first error. Each is taken only as a thread comes free, so memory stays flat."""
        with ThreadPoolExecutor(threads) as pool:
            running: set[Future[None]] = set()
            try:
                for job in jobs:
                    running.add(pool.submit(job))
                    while len(running) > threads:
                        running = _after_one_more(running)
                while running:
                    running = _after_one_more(running)
            except BaseException:
                self._abandoned.set()
                raise
        return self.finish()

    def finish(self) -> TransferReport:
        self.report.failures.sort(key=lambda failure: failure.name)
        return self.report

    def _pause(self, error: GeoblobError, seconds: float) -> None:
        self._progress.retrying(error)
        if self._abandoned.wait(seconds):
            raise Abandoned


def grouped(items: Iterable[Item], size_of: Callable[[Item], int], most: int, most_bytes: int) -> Iterator[list[Item]]:
    """Group the small items. A large one comes at once in a group of its own, and the open group goes on filling."""
    group: list[Item] = []
    total = 0
    for item in items:
        if (size := size_of(item)) > SMALL_BLOB:
            yield [item]
            continue
        group.append(item)
        if (total := total + size) >= most_bytes or len(group) == most:
            yield group
            group, total = [], 0
    if group:
        yield group


def _after_one_more(running: set[Future[None]]) -> set[Future[None]]:
    done, rest = wait(running, return_when=FIRST_COMPLETED)
    for future in done:
        future.result()
    return rest
