"""Reading one object: its description, and its bytes as they were when it was listed."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from typing import Any

from geoblob.client.buckets.checks import check_for
from geoblob.client.buckets.connection import Answer, Connection, Refused
from geoblob.client.buckets.place import Description, Object
from geoblob.client.chunks import range_from
from geoblob.client.retries import Retries, is_transient
from shared.files import CHANGED, FileTrouble
from shared.wire.errors import GeoblobError

_BREAKS_WITHOUT_PROGRESS = 3
_NOT_AS_LISTED = "It was changed or deleted after it was listed."


class WrongBytes(FileTrouble):
    """What arrived does not match the source's checksum."""


class Reading:
    """Making one sends the first request. That, and each method, raises FileTrouble if the object cannot be copied."""

    def __init__(self, connection: Connection, retry: Retries, threads: Executor, object: Object) -> None:
        self._connection, self._retry, self._threads, self._object = connection, retry, threads, object
        self._unchanged = {"if-match": f'"{object.etag}"'} if object.etag else {}
        self._first = self._get({"x-amz-checksum-mode": "ENABLED"})
        try:
            if self._first.headers.get("content-length", str(object.size)) != str(object.size):
                raise FileTrouble(CHANGED)
            self.check = check_for(self._first.headers, object.size, self._part_sizes)
            self.head = self._head()
        except BaseException:
            self._first.close()
            raise

    def chunks(self) -> Iterator[bytes]:
        """The object's bytes. They are right only if the iteration ends without an error."""
        for chunk in self._resumed():
            if self.check:
                self.check.update(chunk)
            yield chunk
        if self.check and not self.check.passes():
            raise WrongBytes(f"Its bytes do not match the {self.check.offer.algorithm.upper()} that its server gives.")

    def _resumed(self) -> Iterator[bytes]:
        answer, position, breaks = self._first, 0, 0
        while True:
            try:
                for chunk in range_from(position, answer.body.status, answer.chunks()):
                    if (position := position + len(chunk)) > self._object.size:
                        raise FileTrouble(CHANGED)
                    breaks = 0 if chunk else breaks
                    yield chunk
            except GeoblobError as error:
                if not is_transient(error):
                    raise
            if position == self._object.size:
                return
            if (breaks := breaks + 1) > _BREAKS_WITHOUT_PROGRESS:
                raise FileTrouble(f"Its server breaks off after {position} bytes, again and again.")
            answer = self._get({"range": f"bytes={position}-"})

    def _get(self, headers: dict[str, str]) -> Answer:
        try:
            answer = self._retry(
                lambda: self._connection.request("GET", self._object.key, {}, self._unchanged | headers)
            )
        except Refused as refusal:
            if refusal.status in (404, 412):
                raise FileTrouble(_NOT_AS_LISTED) from None
            raise
        if answer.headers.get("etag", self._object.etag).strip('"') != self._object.etag:
            answer.close()
            raise FileTrouble(_NOT_AS_LISTED)
        return answer

    def _head(self) -> dict[str, Any]:
        content_type, metadata, headers = Description.of(self._first.headers)
        attributes = {
            "headers": headers or None,
            "tags": self._tags() or None,
            "source_etag": self._object.etag or None,
        }
        described = {"content_type": content_type, "metadata": metadata, "attributes": attributes}
        return described | {"modified": self._object.microseconds}

    def _tags(self) -> dict[str, str]:
        if self._first.headers.get("x-amz-tagging-count", "0") == "0":
            return {}
        found = self._retry(lambda: self._connection.request("GET", self._object.key, {"tagging": ""}).document())
        return {tag.findtext("Key", ""): tag.findtext("Value", "") for tag in found.iter("Tag")}

    def _part_sizes(self, count: int) -> list[int] | None:
        """Ask for each part's size. None if the server does not tell: the ETag may then be no digest of parts."""

        def size_of(number: int) -> int:
            query = {"partNumber": number}
            ask = partial(self._connection.request, key=self._object.key, query=query, headers=self._unchanged)
            (answer := self._retry(partial(ask, "HEAD"))).body.drain_conn()
            if count > 1 and int(answer.headers["content-length"]) == self._object.size:  # SeaweedFS tells only a GET
                (answer := self._retry(partial(ask, "GET"))).close()
            if int(answer.headers["x-amz-mp-parts-count"]) != count:
                raise ValueError
            return int(answer.headers["content-length"])

        with suppress(Refused, KeyError, ValueError):
            return [size_of(1), *self._threads.map(size_of, range(2, count + 1))]
        return None
