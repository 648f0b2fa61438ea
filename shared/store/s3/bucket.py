"""A store's bucket: the connection, the marker, and whether an error is the site's or one object's."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache, partial
from typing import TYPE_CHECKING, TypeVar
from uuid import UUID

from obstore.store import S3Store

from shared.settings import Settings
from shared.store.contract import FileError, FileMissing, Marker
from shared.store.layout import MARKER, path_of, require_own
from shared.store.s3.aws import client_settings
from shared.store.s3.errors import S3_ERRORS, code_of, is_about_the_object, is_full, is_too_large, reason_for
from shared.store.s3.strikes import Strikes
from shared.store.s3.uploads import Uploads
from shared.wire.errors import GeoblobError, printable

if TYPE_CHECKING:
    from obstore.store import ClientConfig

Result = TypeVar("Result")

REQUESTS_AT_ONCE = 24
_BELIEVE_A_FAILURE_FOR = 1


class PartialOutage(GeoblobError):
    """S3 serves the marker, but fails on an object."""


class Bucket:
    def __init__(self, settings: Settings, owner: UUID) -> None:
        self.url = str(settings.storage)
        self._owner = owner
        self._silence = settings.silence_timeout
        name, _, prefix = self.url.removeprefix("s3://").partition("/")
        config, options = client_settings(settings)

        def connect(timeouts: "ClientConfig", retries: int, with_checksums: bool = False) -> S3Store:
            return S3Store(
                name,
                prefix=prefix or None,
                config={**config, "checksum_algorithm": "SHA256"} if with_checksums else config,
                client_options={**options, **timeouts, "timeout": timedelta(days=365)},
                retry_config={"max_retries": retries, "retry_timeout": timedelta(minutes=4)},
            )

        # Few retries: the loops above try again for ever, and meanwhile the status should name the problem.
        self.client = connect({"read_timeout": timedelta(seconds=self._silence)}, retries=3)
        self.uploads = Uploads(cache(partial(connect, {})), partial(self.check, self._silence), self._silence)
        self.strikes = Strikes(apart=10 * self._silence)
        self.is_versioned = False
        self._probing = asyncio.Lock()
        self._probed_at = -float("inf")
        self._problem: GeoblobError | None = None

    async def read_marker(self) -> Marker | None:
        asked_at = time.monotonic()
        try:
            marker = await self._fetch_marker()
        except GeoblobError as problem:
            self._probed_at, self._problem = asked_at, problem
            raise
        self._judge(marker, asked_at)
        return marker

    async def write_marker(self, marker: Marker) -> None:
        with self.as_site_problem():
            await self.uploads.put(MARKER, marker.model_dump_json().encode() + b"\n")
        self._judge(marker, time.monotonic())

    async def check(self, max_age: float) -> None:
        """Raise unless a look at the marker, at most this old, found it this site's. Callers share one request."""
        now = time.monotonic()
        async with self._probing:
            if self._probed_at < now - (min(max_age, _BELIEVE_A_FAILURE_FOR) if self._problem else max_age):
                try:
                    await self.read_marker()
                except GeoblobError:
                    self._probed_at = time.monotonic()  # else each waiter would sit out a timeout of its own
        if problem := self._problem:
            raise GeoblobError(problem.code, problem.detail)

    async def blaming_the_file(self, name: str, request: Callable[[], Awaitable[Result]]) -> Result:
        """Make a request about one object. It is blamed only if that fails twice while the marker can be read."""
        try:
            return await request()
        except S3_ERRORS:
            await self.check(max_age=0)
        try:
            return await request()
        except S3_ERRORS as error:
            await self.check(max_age=0)
            reason = reason_for(error)
            if is_about_the_object(error) or self.strikes.note_failure(name):
                raise (FileMissing if isinstance(error, FileNotFoundError) else FileError)(reason) from None
            detail = f"The store {self.url} fails on {printable(path_of(name))}, and maybe on others: {reason}."
            raise PartialOutage("store_unavailable", detail) from None

    @contextmanager
    def as_site_problem(self) -> Iterator[None]:
        try:
            yield
        except S3_ERRORS as error:
            if is_too_large(error):
                raise FileError("S3 refuses an object or part of this size") from None
            self._probed_at = -float("inf")
            raise self._site_problem(error) from None

    def _site_problem(self, error: Exception) -> GeoblobError:
        if is_full(error):
            return GeoblobError("store_full", f"The store {self.url} is full. Raise its quota.")
        return GeoblobError("store_unavailable", f"Cannot use the store {self.url}: {reason_for(error)}.")

    async def _fetch_marker(self) -> Marker | None:
        with self.as_site_problem():
            try:
                async with asyncio.timeout(2 * self._silence):
                    answer = await self.client.get_async(MARKER)
                    self.is_versioned = answer.meta["version"] not in (None, "null")
                    content = await answer.bytes_async()
                return Marker.model_validate_json(bytes(content))
            except ValueError:
                return None
            except FileNotFoundError as error:
                if code_of(error) == "NoSuchBucket":
                    raise
                return None

    def _judge(self, marker: Marker | None, at: float) -> None:
        self._probed_at, self._problem = at, None
        try:
            require_own(marker, self._owner, self.url, "Check --storage and the endpoint. If this is a new bucket")
        except GeoblobError as problem:
            self._problem = problem
