"""Blobs as a file manager shows them: folders, their sums, and one blob in full."""

from pydantic import Field

from shared.wire.blobs import Blob, Checksum
from shared.wire.locks import Lock
from shared.wire.model import Model


def folder_named(prefix: str) -> str:
    """What the keys in this folder start with: its name and a slash, or nothing for a whole type."""
    return prefix if prefix.endswith("/") or not prefix else f"{prefix}/"


class FolderEntry(Model):
    """A blob or a folder that lies directly in a folder."""

    type: str = Field(examples=["job_artifact"])
    key: str = Field(description="That of a folder ends in a slash.", examples=["build-17/logs/"])
    blob: Blob | None = Field(description="Null for a folder.")


class FolderSum(Model):
    prefix: str = Field(examples=["build-17/logs/"])
    count: int = Field(default=0, description="Live blobs, at any depth. Versions and the trash are left out.")
    bytes: int = 0


class Usage(FolderSum):
    type: str = Field(examples=["job_artifact"])
    folder_count: int = Field(default=0, description="How many folders lie directly in it.")
    folders: list[FolderSum] = Field(default=[], description="The first `limit` of them, in byte order.")


class Stat(Lock, Checksum):
    """A blob with its lock, and with what this site knows of its own copy."""
