"""Why a blob fails: the stable codes, and what to do about each."""

from enum import StrEnum
from uuid import UUID

from pydantic import Field

from shared.units import count_of
from shared.wire.model import Model
from shared.wire.status import SiteProblem


class Cause(StrEnum):
    """Every failure text reads `code: explanation`."""

    CHECKSUM_MISMATCH = "checksum_mismatch"
    FILE_MISSING = "file_missing"
    READ_ERROR = "read_error"
    LOST_ON_PRIMARY = "lost_on_primary"
    UNKNOWN_TO_PRIMARY = "unknown_to_primary"
    TRANSFER_FAILED = "transfer_failed"
    TRANSFER_MISMATCH = "transfer_mismatch"
    WRITE_FAILED = "write_failed"
    LEASE_EXPIRED = "lease_expired"


_HEALS = (
    "A good copy is fetched from another site. "
    "If none has one, upload the blob again, restore another version, or delete it."
)
_ADVICE: dict[str, tuple[str, str]] = {
    Cause.CHECKSUM_MISMATCH: ("damaged in the store", _HEALS),
    Cause.FILE_MISSING: ("missing from the store", _HEALS),
    Cause.READ_ERROR: ("unreadable", "Check the disk. The third error in a row has the copy replaced."),
    Cause.LOST_ON_PRIMARY: ("lost on the primary, and not held here", "Upload each again or delete it."),
    Cause.UNKNOWN_TO_PRIMARY: ("unknown to the primary, which may have been restored", "The feed will settle it."),
    Cause.TRANSFER_FAILED: ("cut off in transfer", "It is retried. If it lasts, check the network and any proxy."),
    Cause.TRANSFER_MISMATCH: (
        "wrong on arrival",
        "It is retried. If it lasts, check any proxy and the primary's status.",
    ),
    Cause.WRITE_FAILED: ("refused by the store", "It is retried. Check the disk and its permissions."),
    Cause.LEASE_EXPIRED: ("left behind by a worker that stopped", "It is retried. If it lasts, see the log."),
}


def explain(cause: str, count: int, paused_site: str | None = None) -> SiteProblem:
    what, advice = _ADVICE.get(cause, ("failed", ""))
    if paused_site:
        advice = f"This site is paused, so it downloads nothing. Resume it: `geoblob sites resume {paused_site}`."
    return SiteProblem(code=cause, message=f"{count_of(count, 'blob')} {what}. {advice}".rstrip())


class FailedBlob(Model):
    id: UUID
    type: str
    key: str
    failure: str


class FailureGroup(SiteProblem):
    count: int
    blobs: list[FailedBlob] = Field(fail_fast=True, description="Those that have failed for longest.")


class Failures(Model):
    items: list[FailureGroup]
    problems: list[SiteProblem] = Field(description="What else is wrong, here and at this site's secondaries.")
    unknown_files: list[str] = Field(description="Files in the store that no row knows. They are never removed.")


NOT_BLOBS = (
    "Files that you put in the store yourself are not blobs: they are not served or replicated. To bring them in, "
    "move them out of the store's folder and run `geoblob adopt FOLDER TYPE`. From a bucket, run "
    "`geoblob push s3://BUCKET/PREFIX TYPE`."
)
"""What the log, the commands and the dashboard tell someone whose own files lie in a store."""
