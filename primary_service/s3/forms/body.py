"""Reading a `multipart/form-data` body: its fields, and then its file as a stream."""

from collections.abc import AsyncIterable, AsyncIterator
from functools import partial
from typing import Any, NamedTuple

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from shared.s3.errors import S3Error
from shared.streams import read_all

_LONGEST_FIELDS = 32 * 1024
"""With their names and framing."""
_STEP = 4096


class Form(NamedTuple):
    fields: dict[str, str]
    """By their names in lower case. Those after the file are ignored."""
    file_name: str
    content: AsyncIterator[bytes]
    """It ends normally only if the whole body has arrived."""


async def read_form(content_type: str, body: AsyncIterable[bytes]) -> Form:
    media_type, options = parse_options_header(content_type)
    if media_type.lower() != b"multipart/form-data" or not options.get(b"boundary"):
        raise S3Error("MalformedPOSTRequest", "A POST to a bucket must be multipart/form-data, with a boundary.")
    parts, fields = _Parts(options[b"boundary"], body), dict[str, str]()
    while disposition := await parts.next_disposition():
        if (name := _text(disposition.get(b"name", b"")).lower()) == "file":
            return Form(fields, _text(disposition.get(b"filename", b"")), parts.last_content())
        fields[name] = _text(await read_all(parts.content()))
    raise S3Error("InvalidArgument", "The form has no field named file.")


class _Parts:
    def __init__(self, boundary: bytes, body: AsyncIterable[bytes]) -> None:
        self._events = self._parse(boundary, body)
        self._is_in_file = False

    async def next_disposition(self) -> dict[bytes, bytes] | None:
        """The options of the next part's Content-Disposition, or None at the end."""
        header, disposition = {"header_field": b"", "header_value": b""}, {b"name": b""}
        async for event, data in self._events:
            if event in header:
                header[event] += data
            elif event == "header_end":
                if header["header_field"].lower() == b"content-disposition":
                    disposition |= parse_options_header(header["header_value"])[1]
                header = dict.fromkeys(header, b"")
            elif event == "headers_finished":
                return disposition
        return None

    async def content(self) -> AsyncIterator[bytes]:
        async for event, data in self._events:
            if event == "part_end":
                return
            yield data

    async def last_content(self) -> AsyncIterator[bytes]:
        self._is_in_file = True
        async for piece in self.content():
            yield piece
        self._is_in_file = False
        async for _ in self._events:
            pass

    async def _parse(self, boundary: bytes, body: AsyncIterable[bytes]) -> AsyncIterator[tuple[str, bytes]]:
        events: list[tuple[str, bytes]] = []

        def note(event: str, data: bytes = b"", start: int = 0, end: int = 0) -> None:
            events.append((event, data[start:end]))

        names = ("header_field", "header_value", "header_end", "headers_finished", "part_data", "part_end", "end")
        callbacks: Any = {f"on_{name}": partial(note, name) for name in names}
        outside_file, has_ended = 0, False
        try:
            parser = MultipartParser(boundary, callbacks)
            async for chunk in body:
                while chunk:
                    step = len(chunk) if self._is_in_file else _STEP
                    if not self._is_in_file and (outside_file := outside_file + len(chunk[:step])) > _LONGEST_FIELDS:
                        raise S3Error("MaxPostPreDataLengthExceededError", "The form's fields may total 32 KiB.")
                    parser.write(chunk[:step])
                    chunk = chunk[step:]
                    for event in events:
                        has_ended |= event[0] == "end"
                        yield event
                    events.clear()
        except FormParserError:
            has_ended = False
        if not has_ended:
            raise S3Error("MalformedPOSTRequest", "The body is not whole and well-formed multipart/form-data.")


def _text(content: bytes) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise S3Error("InvalidArgument", "A form's fields must be UTF-8.") from None
