"""What a writer asks for, and what it gets."""

from collections.abc import Callable, Collection, Mapping
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from shared.db.catalog import StoredBlob
from shared.store.drafts import Draft
from shared.wire.access import Grant, Scope
from shared.wire.blobs import DEFAULT_CONTENT_TYPE
from shared.wire.errors import GeoblobError
from shared.wire.locks import Lock
from shared.wire.versions import VersionedBlob

Precondition = Callable[[StoredBlob | None], None]
"""Given a key's live blob, raises if the write must not happen."""


def always(holder: StoredBlob | None) -> None:
    pass


class MayNotOverwrite(GeoblobError):
    """A refusal that holds only for other bytes. The same ones are the repeat of an upload whose answer was lost."""


class UploadGone(GeoblobError):
    def __init__(self) -> None:
        super().__init__("upload_gone", "There is no such upload. It was completed, aborted, or left for too long.")


class DigestMismatch(GeoblobError):
    def __init__(self, key: str, actual: str, expected: str) -> None:
        super().__init__("digest_mismatch", f"The body's digest is {actual}, not {expected}. Nothing was stored.")
        self.key = key


def limited_to_scope(grant: Grant, check: Precondition = always) -> Precondition:
    """Extend a precondition so that a `create` token cannot overwrite a key."""

    def only_new(holder: StoredBlob | None) -> None:
        check(holder)
        if holder:
            detail = f"The key has another blob, and the token {grant.name} may only write new keys."
            raise MayNotOverwrite("forbidden", detail)

    return check if grant.has(Scope.WRITE) else only_new


class Description(NamedTuple):
    """What a writer says about its bytes."""

    content_type: str = DEFAULT_CONTENT_TYPE
    metadata: Mapping[str, str] = {}
    modified_at: datetime | None = None
    attributes: Mapping[str, Any] = {}


class Upload(NamedTuple):
    key: str
    description: Description = Description()
    size: int | None = None
    digests: Mapping[str, str] = {}
    """What the bytes must hash to, by algorithm. A stream may add the SHA-256 as late as at its end."""
    check: Precondition = always
    algorithms: Collection[str] = ()
    """Further digests to compute, for `seal`."""
    seal: Callable[[Draft], Description] | None = None
    """Completes the description once the bytes are hashed, or raises if they must not be stored."""
    lock: Lock = Lock()
    """Without a date of its own, it gets that of its type's retention."""
    is_distinct: bool = False
    """With versioning, it makes a new version even if it changes nothing, as S3's clients expect."""
    replaces_null: bool = False
    """With versioning suspended, it sends the key's `null` version to the trash, as they expect too."""
    completes: UUID | None = None
    """The multipart upload that it ends in the same commit. It is refused if that has ended already."""


class Written(NamedTuple):
    blob: VersionedBlob
    new_key: bool
    copies_wanted: int
    """How many secondaries must verify it, by its type's setting, before the write is acknowledged."""
