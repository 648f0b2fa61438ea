"""The rounds of a watch. One thread makes all changes, so that an older state of a file never overtakes a newer."""

import math
import time
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import chain
from threading import Event

from geoblob.client.api import Api, is_unknown_route
from geoblob.client.push import PushOptions, PushReport, too_old
from geoblob.client.push_files import FilePush
from geoblob.client.transfer import Abandoned, Progress
from geoblob.client.upload import Change
from geoblob.client.watch.events import Events
from geoblob.client.watch.gone import Gone
from geoblob.client.watch.pending import QUIET, Pending
from geoblob.client.watch.source import Source
from shared.files import LocalFile
from shared.wire.errors import GeoblobError

_PAUSE_AFTER_ERROR = 2
_REST_AFTER_WALK = 10
"""A walk that hard links ask for waits this many times as long as the last walk took."""
_FATAL_ERRORS = (
    "empty_source",
    "unauthorized",
    "forbidden",
    "unknown_type",
    "invalid_setting",
    "invalid_key",
    "unsupported_protocol",
)


class Watch:
    def __init__(
        self, api: Api, path: str, type: str, prefix: str, options: PushOptions, progress: Progress, walk_every: float
    ) -> None:
        self._api, self._top, self._type, self._prefix = api, path.rstrip("/") or "/", type, prefix
        self._options, self._progress, self._walk_every = options, progress, walk_every
        self._source = Source(self._top)
        self._identity = self._source.identity()
        self._first_names: dict[tuple[int, int], str] = {}
        self._gone = Gone()
        self._failing: set[str] = set()
        """Paths that could not be copied. They are tried again before any delete, and hold it up."""
        self._walking: Future[tuple[list[str], FilePush]] | None = None
        self._walk_began = self._walk_ended = -math.inf
        self._last_warning = ""
        self._has_begun = False

    def rounds(self, stop: Event) -> Generator[PushReport]:
        """Push everything, and then each change. It gives the report of each round that has something to tell."""
        with closing(Events(self._top, self._warn)) as self._events, ThreadPoolExecutor(1) as self._walker:
            self._ended = Event()
            try:
                self._pending = Pending(self._new_push(self._options).walk)
                while not stop.is_set():
                    yield from self._despite_errors(
                        self._next_rounds() if self._has_begun else self._first_round(), stop
                    )
            finally:
                self._ended.set()

    def _require_site(self) -> None:
        try:
            self._api._send("GET", f"files/{self._type}", params={"prefix": self._prefix, "limit": 1})
        except GeoblobError as error:
            raise too_old(self._api, "--watch") if is_unknown_route(error) else error from None

    def _first_round(self) -> Iterator[PushReport]:
        self._require_site()
        push, self._walk_began = self._new_push(self._options), time.monotonic()
        self._send(push, push.all_changes())
        self._gone.add(push.gone)
        self._has_begun, self._walk_ended = True, time.monotonic()
        yield push.finish()

    def _despite_errors(self, reports: Iterator[PushReport], stop: Event) -> Iterator[PushReport]:
        try:
            yield from reports
        except GeoblobError as error:
            if error.code in _FATAL_ERRORS:
                raise
            self._warn(f"{error.detail} The watch goes on.")
            stop.wait(_PAUSE_AFTER_ERROR)

    def _next_rounds(self) -> Iterator[PushReport]:
        pending = self._pending
        for event in self._events.read(QUIET / 3 if pending or self._gone.keys or self._walking else 1):
            pending.note(event)
        if (identity := self._source.identity()) != self._identity:
            self._identity, self._events.some_were_lost = identity, True
        if not identity:
            return self._warn(f"{self._top} is gone. Nothing is deleted, and the watch goes on when it is back.")
        self._keep_walking()
        if pending:
            yield from filter(_tells_something, [self._round()])
        if self._gone.are_due:
            yield from filter(_tells_something, [self._deleting_round()])
        return None

    def _round(self) -> PushReport:
        """Upload what is pending. What has gone is only noted."""
        push = self._send_pending()
        self._gone.add(push.gone)
        return push.finish()

    def _deleting_round(self) -> PushReport:
        """Look at the missing files once more, and delete their blobs unless a guard refuses."""
        for key in self._gone.keys:
            self._pending.add(key)
        while self._failing:
            self._pending.add_path(self._failing.pop())
        push = self._send_pending()
        self._gone.add(push.gone)
        if not self._gone.are_due:  # still more have gone
            return push.finish()
        refusal = self._why_not_delete() if push.gone else None
        report = push.finish().model_copy(update={"delete_refused": refusal}) if refusal else push.finish(push.gone)
        self._gone = Gone()
        return report

    def _send_pending(self) -> FilePush:
        def is_ready(file: LocalFile) -> bool:
            return self._pending.is_ready(file, keys.get(file.key))

        keys, folders = self._pending.take()
        try:
            push = self._new_push(self._options)
            named = push.changes_at(keys, is_ready)
            walked = chain.from_iterable(map(push.changes_under, folders))
            self._send(push, chain(named, (change for change in walked if is_ready(change.file))))
        except GeoblobError:
            self._pending.keys |= keys
            self._pending.folders.update(folders)
            raise
        self._pending.all_were_sent()
        return push

    def _send(self, push: FilePush, changes: Iterable[Change]) -> None:
        push.send(changes)
        self._source.note_mounts()
        self._failing.update(push.failed_paths)
        self._last_warning = ""

    def _why_not_delete(self) -> str | None:
        """Why nothing may be deleted. It is asked after the files have been found missing."""
        for event in self._events.read(0):
            self._pending.note(event)
        if refusal := self._source.why_not_delete(was_deleted=self._events.top_was_deleted):
            return refusal
        try:
            self._new_push(self._options).all_files()
        except GeoblobError as error:
            return error.detail
        return None

    def _keep_walking(self) -> None:
        """Take what a walk has found, and start the next when it is due. A walk only reads, so it runs beside."""
        now = time.monotonic()
        if self._walking and self._walking.done():
            walking, self._walking, self._walk_ended = self._walking, None, now
            if walking.exception():
                self._events.some_were_lost = True
            differing, push = walking.result()
            self._first_names = push.walk.first_names
            for key in (*differing, *push.gone):
                self._pending.add(key)
            for path in push.failed_paths:
                self._pending.add_path(path)
        has_rested = now - self._walk_ended > _REST_AFTER_WALK * (self._walk_ended - self._walk_began)
        is_needed = self._events.some_were_lost or (self._pending.has_hard_links and has_rested)
        if not self._walking and (is_needed or now - self._walk_ended > self._walk_every):
            self._events.some_were_lost = self._pending.has_hard_links = False
            self._walking, self._walk_began = self._walker.submit(self._differences), now

    def _differences(self) -> tuple[list[str], FilePush]:
        push = self._new_push(replace(self._options, checksum=False, wait=0))
        push.walk.first_names = {}
        try:
            return [change.file.key for change in push.all_changes()], push
        except GeoblobError as error:
            if error.code != "empty_source":
                raise
            return [], push

    def _new_push(self, options: PushOptions) -> FilePush:
        push = FilePush(self._api, self._top, self._type, self._prefix, options, self._progress)
        push.walk.entering, push.walk.first_names = self._enter, self._first_names
        return push

    def _enter(self, folder: str) -> None:
        if self._ended.is_set():
            raise Abandoned
        self._events.watch(folder)

    def _warn(self, text: str) -> None:
        if text != self._last_warning:
            self._progress.warning(text)
        self._last_warning = text


def _tells_something(report: PushReport) -> bool:
    return bool(report.copied or report.retimed or report.deleted or report.failures or report.delete_refused)
