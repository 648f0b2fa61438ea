"""Giving blobs a new modification time or mode without sending their bytes."""

from pydantic import Field

from shared.wire.blobs import Instant, RequestBody, Sha256
from shared.wire.files import FileInfo
from shared.wire.keys import TypeRef
from shared.wire.model import Model
from shared.wire.replication import BATCH_COUNT


class NewTime(RequestBody):
    key: str = Field(examples=["build-17/report.txt"])
    sha256: Sha256
    modified_at: Instant
    file: FileInfo | None = Field(default=None, description="It must be of the kind that the blob has.")


class TouchRequest(RequestBody):
    type: TypeRef = Field(examples=["job_artifact"])
    blobs: list[NewTime] = Field(max_length=BATCH_COUNT, fail_fast=True)


class Touched(Model):
    missed: list[str] = Field(description="The keys that have no blob, other bytes or a bad copy. Upload those.")
