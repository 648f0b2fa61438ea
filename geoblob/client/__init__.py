"""Using a site over HTTP. The long jobs are imported at their first use, so that other commands start quickly."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection, Generator, Sequence
from datetime import datetime
from threading import Event
from typing import TYPE_CHECKING, BinaryIO

from geoblob.client import waiting
from geoblob.client.admin import Admin
from geoblob.client.api import Api
from geoblob.client.evidence import Evidence
from geoblob.client.folders import Folders
from shared.environment import named_path
from shared.wire.errors import GeoblobError
from shared.wire.status import AnyStatus

if TYPE_CHECKING:
    from geoblob.client.pull import PullReport
    from geoblob.client.push import PushReport
    from geoblob.client.transfer import Progress, TransferReport

WALK_EVERY = 600


class Client(Api, Folders, Admin, Evidence):
    """A site's REST API, and the jobs that take many requests. Failures raise `GeoblobError`.

    `url` and `token` default to `GEOBLOB_URL` and `GEOBLOB_TOKEN`, and then to the site on this machine. Given
    several addresses with commas, it uses the primary, follows a failover, and reads from any site that is up.
    `remote`, by default `GEOBLOB_REMOTE`, names saved addresses with their token.
    """

    def push(
        self,
        path: str | os.PathLike[str],
        type: str,
        prefix: str = "",
        *,
        exclude: Sequence[str] = (),
        checksum: bool = False,
        delete: bool = False,
        max_delete: int | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
        wait: int = 0,
        timeout: float | None = None,
        archive: bool = False,
    ) -> PushReport:
        """Upload a file, a folder's contents or `s3://BUCKET/PREFIX`. What is unchanged is skipped.

        With `wait`, return only once that many secondaries have verified them all, the unchanged ones too. With
        `archive`, links, folders and owners are kept too.
        """
        from geoblob.client.push import PushOptions

        options = PushOptions(exclude, archive, checksum, delete, max_delete, dry_run, wait, timeout)
        if is_bucket(path):
            from geoblob.client.buckets.push import BucketPush

            return BucketPush(self, os.fspath(path), type, prefix, options, _or_silent(progress)).run()
        from geoblob.client.push_files import FilePush

        return FilePush(self, named_path(path), type, prefix, options, _or_silent(progress)).run()

    def watch(
        self,
        path: str | os.PathLike[str],
        type: str,
        prefix: str = "",
        *,
        exclude: Sequence[str] = (),
        archive: bool = False,
        checksum: bool = False,
        delete: bool = False,
        max_delete: int | None = None,
        walk_every: float = WALK_EVERY,
        progress: Progress | None = None,
        stop: Event | None = None,
    ) -> Generator[PushReport]:
        """Push a folder, and then each change, until `stop` is set. It yields a report for each round of changes."""
        if sys.platform != "linux":
            raise GeoblobError("invalid_setting", "--watch needs Linux.")
        from geoblob.client.push import PushOptions
        from geoblob.client.watch.rounds import Watch

        options = PushOptions(exclude, archive, checksum, delete, max_delete)
        watch = Watch(self, named_path(path), type, prefix, options, _or_silent(progress), walk_every)
        return watch.rounds(stop or Event())

    def push_stream(
        self,
        source: BinaryIO,
        type: str,
        key: str,
        *,
        progress: Progress | None = None,
        wait: int = 0,
        timeout: float | None = None,
    ) -> PushReport:
        """Upload all that `source` gives, as one blob."""
        from geoblob.client.push import Push, PushOptions

        return Push(self, type, PushOptions(wait=wait, timeout=timeout), _or_silent(progress)).stream(source, key)

    def pull(
        self,
        type: str,
        prefix: str,
        path: str | os.PathLike[str],
        *,
        local: bool = False,
        delete: bool = False,
        max_delete: int | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
        as_of: datetime | None = None,
        exclude: Sequence[str] = (),
        archive: bool = False,
        checksum: bool = False,
    ) -> PullReport:
        """Download the blobs under a prefix into a folder or `s3://BUCKET/PREFIX`, checking each by SHA-256.

        With `delete`, the folder's other files are then deleted for good, unless a guard refuses. With `as_of`, the
        blobs are those that were live then. `checksum` has a bucket's objects read, as a folder's files always are.
        """
        from geoblob.client.pull import PullOptions

        options = PullOptions(exclude, archive, checksum, delete, max_delete, dry_run, local, as_of)
        if is_bucket(path):
            from geoblob.client.buckets.pull import BucketPull

            return BucketPull(self, type, options, _or_silent(progress)).run(prefix, os.fspath(path))
        from geoblob.client.pull_files import FilePull

        return FilePull(self, type, options, _or_silent(progress)).run(prefix, named_path(path))

    def pull_stream(
        self,
        type: str,
        key: str,
        output: BinaryIO,
        *,
        local: bool = False,
        progress: Progress | None = None,
        as_of: datetime | None = None,
    ) -> TransferReport:
        """Write one blob to `output`. What was written is right only if this returns."""
        from geoblob.client.pull import Pull, PullOptions

        return Pull(self, type, PullOptions(local=local, as_of=as_of), _or_silent(progress)).into_stream(key, output)

    def wait_until_verified(
        self,
        timeout: float | None = None,
        *,
        secondaries: Collection[str] | None = None,
        on_status: Callable[[AnyStatus], None] = lambda status: None,
    ) -> AnyStatus:
        """Return once all that was committed before the call is verified at this site and its secondaries.

        `secondaries` names the ones to wait for; by default, all that are registered.
        """
        return waiting.wait_until_verified(self, timeout, secondaries, on_status)

    def wait_until_rechecked(
        self,
        timeout: float | None = None,
        *,
        on_status: Callable[[AnyStatus], None] = lambda status: None,
    ) -> AnyStatus:
        """Return once this site has read all that `reverify` asked for, whatever it found."""
        return waiting.wait_until_rechecked(self, timeout, on_status)


def is_bucket(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).lower().startswith("s3://")


def _or_silent(progress: Progress | None) -> Progress:
    from geoblob.client.transfer import Progress

    return progress or Progress()
