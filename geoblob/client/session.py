"""Requests to a site or to the best of several, and reading their answers."""

import copy
import hashlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, Self, TypeVar

import httpx
from pydantic import TypeAdapter

from geoblob.client.address import Address
from geoblob.client.chunks import hashed
from geoblob.client.locating import locate
from geoblob.client.sites import Sites
from shared.wire.blobs import Page
from shared.wire.errors import GeoblobError
from shared.wire.keys import check_prefix

Reply = TypeVar("Reply")

Retry = Callable[[Callable[[], bytes]], bytes]

_adapter_for: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter[Any])


class Session:
    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        silence_timeout: float = 120,
        ca_file: str | os.PathLike[str] | None = None,
        remote: str | None = None,
    ) -> None:
        urls, token, self.ca_file = locate(url, token, ca_file, remote)
        self._silence_timeout = silence_timeout
        self._retry: Retry = lambda attempt: attempt()
        self._sites = Sites([Address(each, token, silence_timeout, self.ca_file) for each in urls])

    @property
    def url(self) -> str:
        """The address in use. Of several, that is the primary's if it is up."""
        return self._sites.current().url

    @property
    def urls(self) -> list[str]:
        return [address.url for address in self._sites.addresses]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._sites.close()

    def _retrying(self, retry: Retry) -> Self:
        """The same connection, on which each request that can be sent again goes through `retry`."""
        twin = copy.copy(self)
        twin._retry = retry
        return twin

    def _listing(self, page_of: type[Page[Reply]], route: str, prefix: str = "", **filters: object) -> Iterator[Reply]:
        yield from self._pages(page_of, route, prefix=check_prefix(prefix), **filters)

    def _pages(self, page_of: type[Page[Reply]], route: str, **filters: object) -> Iterator[Reply]:
        """Every item of a listing. Each page is fetched while the one before it is being used."""
        query = {"limit": 2000, **filters}

        def fetch(cursor: str | None) -> Page[Reply]:
            given = {name: value for name, value in (query | {"cursor": cursor}).items() if value}
            return self._call(page_of, "GET", route, params=given)

        page = fetch(None)
        with ThreadPoolExecutor(1) as thread:
            while page.next_cursor:
                following = thread.submit(fetch, page.next_cursor)
                yield from page.items
                page = following.result()
        yield from page.items

    def _download(self, path: str, **query: bool | str) -> Iterator[bytes]:
        digest = hashlib.sha256()
        with self._request("GET", path, params=query) as response:
            yield from hashed(response.iter_bytes(), digest)
            if response.headers.get("etag", "").removeprefix("W/") != f'"{digest.hexdigest()}"':
                raise GeoblobError("digest_mismatch", "What arrived does not match the blob's SHA-256.")

    def _call(self, reply: type[Reply], method: str, path: str, **options: Any) -> Reply:
        body = self._send(method, path, **options)
        try:
            answer: Reply = _adapter_for(reply).validate_json(body)
        except ValueError:
            detail = f"What answers at {self._sites.current().place} is not geoblob."
            raise GeoblobError("unexpected_response", detail) from None
        return answer

    def _send(self, method: str, path: str, **options: Any) -> bytes:
        def attempt() -> bytes:
            with self._request(method, path, **options) as response:
                return response.read()

        return attempt() if isinstance(options.get("content"), Iterator) else self._retry(attempt)

    def _request(self, method: str, path: str, **options: Any) -> AbstractContextManager[httpx.Response]:
        return self._sites.request(method, path, **options)
