"""Using a site over HTTP."""

import os
from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from typing import BinaryIO

from geoblob.client import waiting
from geoblob.client.admin import Admin
from geoblob.client.api import Api
from geoblob.client.pull import Pull, PullReport
from geoblob.client.push import Push, PushReport
from geoblob.client.transfer import Progress, TransferReport
from shared.environment import named_path
from shared.wire.status import AnyStatus


class Client(Api, Admin):
    """A site's REST API, and the jobs that take many requests. Failures raise `GeoblobError`.

    `url` and `token` default to `GEOBLOB_URL` and `GEOBLOB_TOKEN`, and then to the site on this machine. Given
    several addresses with commas, it uses the primary, follows a failover, and reads from any site that is up.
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
    ) -> PushReport:
        """Upload a file or a folder's contents. Files whose size and time are unchanged are skipped.

        With `wait`, return only once that many secondaries have verified them all, the unchanged ones too.
        """
        patterns = [exclude] if isinstance(exclude, str) else exclude
        push = Push(self, type, progress or Progress(), wait, timeout)
        return push.path(named_path(path), prefix, patterns, checksum, delete, max_delete, dry_run)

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
        return Push(self, type, progress or Progress(), wait, timeout).stream(source, key)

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
    ) -> PullReport:
        """Download the blobs under a prefix into a folder, or one blob into a file, checking each by SHA-256.

        With `delete`, the folder's other files are then deleted for good, unless a guard refuses. With `as_of`, the
        blobs are those that were live then.
        """
        pull = Pull(self, type, local, progress or Progress(), dry_run, as_of)
        return pull.into_path(prefix, named_path(path), delete, max_delete)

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
        return Pull(self, type, local, progress or Progress(), as_of=as_of).into_stream(key, output)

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
