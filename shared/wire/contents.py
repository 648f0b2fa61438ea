"""Asking a site for many small blobs, and reading an answer that is in memory."""

import struct
from collections.abc import Iterator
from uuid import UUID

from pydantic import Field

from shared.wire.blobs import RequestBody
from shared.wire.keys import TypeRef
from shared.wire.replication import BATCH_COUNT

FRAME_HEADER = struct.Struct("!16sBI")


class ContentsRequest(RequestBody):
    type: TypeRef = Field(examples=["job_artifact"])
    ids: list[UUID] = Field(max_length=BATCH_COUNT, fail_fast=True)


def frames_in(body: bytes) -> Iterator[tuple[bytes, int, bytes]]:
    """Each frame's id, answer and content. The caller checks every content, so one that is cut off is no error here."""
    start = 0
    while (end_of_header := start + FRAME_HEADER.size) <= len(body):
        id, answer, size = FRAME_HEADER.unpack_from(body, start)
        yield id, answer, body[end_of_header : (start := end_of_header + size)]
