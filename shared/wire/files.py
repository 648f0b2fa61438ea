"""What a blob records of the file that it was made from, besides its bytes and time. Every site stores it."""

from enum import StrEnum
from functools import cached_property
from typing import Annotated, Any

from pydantic import ConfigDict, Field, WithJsonSchema

from shared.wire.blobs import MAX_PAGE, RequestBody
from shared.wire.keys import MAX_KEY_BYTES, TypeRef
from shared.wire.model import Model

TOP_OF_TYPE = ".geoblob-top/"
"""The key of a folder that was pushed with no prefix. Any other folder's key is its path and a slash."""

_Id = Annotated[int, Field(ge=0, lt=2**32 - 1)]
_Name = Annotated[str, Field(pattern=r"^[^\x00]+$", max_length=MAX_KEY_BYTES)]


class Kind(StrEnum):
    FILE = "file"
    FOLDER = "folder"
    SYMLINK = "symlink"
    """Its blob holds the path that it leads to."""
    FIFO = "fifo"
    SOCKET = "socket"


class FileInfo(Model):
    """The attribute `file`."""

    model_config = ConfigDict(frozen=True)

    mode: int = Field(ge=0, le=0o7777, examples=[0o644])
    kind: Kind = Kind.FILE
    uid: _Id | None = None
    gid: _Id | None = None
    user: _Name | None = None
    group: _Name | None = None
    same_as: _Name | None = Field(default=None, description="Of a hard link, the first key that names its file.")

    @cached_property
    def stored(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


FileEntry = Annotated[
    tuple[str, int, int | None, str, bool, dict[str, Any] | None, str | None],
    # Several tools cannot read the schema of a tuple.
    WithJsonSchema({"type": "array", "items": {}, "examples": [["a.txt", 6, 0, "5891…", True, {"mode": 420}, None]]}),
]
"""An `InventoryEntry`, then the stored `FileInfo`, and the ETag that S3 gave the blob or its source."""


class Lookup(RequestBody):
    type: TypeRef = Field(examples=["job_artifact"])
    keys: list[str] = Field(max_length=MAX_PAGE, fail_fast=True, examples=[["build-17/report.txt"]])
