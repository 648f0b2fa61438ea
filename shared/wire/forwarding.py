"""An S3 request on its way from a secondary to the primary, and the answer on its way back.

Each is a line of JSON and then the body as it is. Empty lines before an answer show that the primary is at work.
"""

from typing import TypeVar

from pydantic import BaseModel, Field

from shared.streams import ByteReader
from shared.units import CHUNK
from shared.wire.model import Model

Line = TypeVar("Line", bound=BaseModel)

FORWARDED_HEADER = "geoblob-forwarded"
"""Other requests are passed on as plain HTTP. This marks them, and holds the address that their sender used."""
POSITION_HEADER = "geoblob-position"
"""Like `Reply.position`, in the answer to such a request."""


class Head(Model):
    """All of a request but its body, exactly as it arrived, so that its signature can be checked anywhere.

    Each character stands for one byte.
    """

    method: str
    scheme: str = "http"
    path: str
    query: str
    headers: list[tuple[str, str]] = Field(fail_fast=True)
    bucket_in_host: str | None = None


class Reply(Model):
    status: int
    headers: dict[str, str]
    is_streamed: bool = Field(description="Whether the body may be too large to hold.")
    size: int | None = Field(default=None, description="Of the body, if known. A proxy may cut it without an error.")
    position: int = Field(description="How far a secondary must have read the feed to show what the request wrote.")


def encode_line(message: BaseModel) -> bytes:
    return message.model_dump_json().encode() + b"\n"


async def decode_line(model: type[Line], reader: ByteReader) -> Line:
    """Raises ValueError on anything else, and EOFError on a stream that is cut off."""
    while (line := await reader.line(CHUNK)) == b"\n":
        pass
    return model.model_validate_json(line)
