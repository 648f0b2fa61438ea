"""Copying and moving blobs within a site, and previewing a delete."""

from typing import Self
from uuid import UUID

from pydantic import ConfigDict, Field, model_validator

from shared.wire.blobs import LONGEST_WAIT, WAIT_TIMEOUT, Affected, RequestBody
from shared.wire.keys import TypeRef
from shared.wire.model import Model


class KeyOrPrefix(RequestBody):
    type: TypeRef
    key: str | None = None
    prefix: str | None = Field(default=None, description="The empty prefix means the whole type.")

    @property
    def name(self) -> str:
        return self.key or self.prefix or ""

    @model_validator(mode="after")
    def _one_name(self) -> Self:
        if (self.key is None) == (self.prefix is None):
            raise ValueError("give either `key` or `prefix`")
        return self


class CopyRequest(KeyOrPrefix):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"type": "upload", "key": "hello.txt", "to": "greetings/hello.txt"}]}
    )

    to: str = Field(
        description="The new key or prefix. If it is empty or ends in a slash, one blob keeps its name in that folder."
    )
    to_type: TypeRef | None = Field(default=None, description="By default the same type.")
    overwrite: bool = Field(default=True, description="If false, a key that has a blob is refused as `key_taken`.")
    dry_run: bool = Field(default=False, description="Only say what would be done.")
    wait: int = Field(default=0, ge=0, le=1000, description="How many secondaries must verify each copy.")
    timeout: float = Field(default=WAIT_TIMEOUT, ge=0, le=LONGEST_WAIT, description="In seconds, for each batch.")


class CopiedBlob(Model):
    key: str = Field(examples=["hello.txt"])
    to: str = Field(examples=["greetings/hello.txt"])


class CopyFailure(CopiedBlob):
    code: str = Field(examples=["key_taken"])
    detail: str


class Copied(Affected):
    """What a copy or a move has done, or in a dry run would do."""

    bytes: int = 0
    blobs: list[CopiedBlob] = Field(default=[], description="The first 1,000 of those that `count` counts.")
    replaced_count: int = Field(default=0, description="Those of them whose new key had a blob with other bytes.")
    failed_count: int = Field(default=0, description="Blobs that stay where they were.")
    failures: list[CopyFailure] = Field(default=[], description="The first 1,000 of them.")


class DeletePreviewRequest(KeyOrPrefix):
    model_config = ConfigDict(json_schema_extra={"examples": [{"type": "job_artifact", "prefix": "build-17"}]})

    version: UUID | None = Field(default=None, description="With `key`. By default its live blob is meant.")
    bypass_governance: bool = False

    @model_validator(mode="after")
    def _version_of_a_key(self) -> Self:
        if self.version and self.key is None:
            raise ValueError("`version` goes with `key`")
        return self


class DeletePreview(Affected):
    bytes: int = 0
    keys: list[str] = Field(default=[], description="The first 1,000 of them.")
