"""What all of S3's writes share: their description, lock and conditions, and their acknowledgement."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

from primary_service.blobs.upload import Description, Precondition, Upload, Written, always, limited_to_scope
from primary_service.replication import waiting
from primary_service.site import Primary
from shared.db.catalog import StoredBlob
from shared.db.history import Entry, VersionName
from shared.s3.attributes import Attributes
from shared.s3.call import Call
from shared.s3.conditions import names, require_as_known
from shared.s3.errors import S3Error
from shared.s3.lock_headers import lock_in
from shared.s3.locks import require_object_lock
from shared.s3.objects import no_such_key
from shared.s3.tags import tags_in_header
from shared.s3.versions import no_such_version, version_in
from shared.wire.access import Scope
from shared.wire.blobs import DEFAULT_CONTENT_TYPE
from shared.wire.headers import LONGEST_STORED_HEADERS, METADATA_PREFIX, STORED_HEADERS, can_be_header
from shared.wire.locks import Lock, LockMode
from shared.wire.versions import VersionedBlob


def description_in(site: Primary, headers: Mapping[str, str]) -> Description:
    content_type = headers.get("content-type") or DEFAULT_CONTENT_TYPE
    if len(content_type) > 255 or not (content_type.isascii() and content_type.isprintable()):
        raise S3Error("InvalidArgument", "Content-Type must be at most 255 characters of printable ASCII.")
    if "content-range" in headers:
        raise S3Error("InvalidRequest", "An object is written whole; leave out Content-Range.")
    metadata = {
        name.removeprefix(METADATA_PREFIX): value for name, value in headers.items() if name.startswith(METADATA_PREFIX)
    }
    stored = {name: headers.get(name, "") for name in STORED_HEADERS}
    encodings = stored["content-encoding"].split(",")
    stored["content-encoding"] = ",".join(each for each in encodings if each.strip() != "aws-chunked").strip()
    kept = _as_text({name: value for name, value in stored.items() if value}, LONGEST_STORED_HEADERS)
    attributes = Attributes(headers=kept, tags=tags_in_header(headers)).stored()
    return Description(content_type, _as_text(metadata, site.settings.max_metadata_size), attributes=attributes)


def with_attributes(description: Description, **changes: object) -> Description:
    return description._replace(attributes=Attributes.model_validate(description.attributes).stored(**changes))


def precondition_of(call: Call) -> Precondition:
    headers = call.headers

    def check(holder: StoredBlob | None) -> None:
        if holder:
            require_as_known(headers, holder)
            if names(headers.get("if-none-match", ""), holder):
                raise S3Error("PreconditionFailed", "The key already has an object that If-None-Match rules out.")
        elif "if-match" in headers:
            raise no_such_key(call.key)

    is_conditional = not headers.keys().isdisjoint(("if-match", "if-none-match", "if-unmodified-since"))
    return limited_to_scope(call.grant, check if is_conditional else always)


async def lock_asked(site: Primary, call: Call, headers: Mapping[str, str] | None = None) -> Lock:
    """The lock that an upload asks for. Only an admin may choose a weaker one than the bucket's default."""
    lock = lock_in(headers or call.headers)
    default = (await require_object_lock(site, call.type)).retention if lock != Lock() else None
    if default and lock.lock_mode and not call.grant.has(Scope.ADMIN):
        now = datetime.now(UTC)
        if not lock.fulfils(default.lock_from(now), now):
            raise S3Error(
                "AccessDenied", "Only an admin may ask for a weaker lock than the bucket's default retention."
            )
    return lock


async def raised_to_default(site: Primary, call: Call, lock: Lock) -> Lock:
    """Raise the date and mode of a lock that was asked for earlier to the bucket's default, unless for an admin."""
    retention = (await site.catalog.type_named(call.type)).retention if lock.retain_until else None
    if not (retention and lock.retain_until) or call.grant.has(Scope.ADMIN):
        return lock
    now = datetime.now(UTC)
    if lock.fulfils(default := retention.lock_from(now), now):
        return lock
    stays_compliance = lock.lock_mode == LockMode.COMPLIANCE and lock.retains_at(now)
    return Lock(
        lock_mode=LockMode.COMPLIANCE if stays_compliance else default.lock_mode,
        retain_until=max(lock.retain_until, default.retain_until or now),
        legal_hold=lock.legal_hold,
    )


def as_s3_write(call: Call, upload: Upload, lock: Lock) -> Upload:
    return upload._replace(lock=lock, is_distinct=True, replaces_null=call.grant.has(Scope.WRITE))


def version_named_by(call: Call) -> VersionName:
    return call.key, version_in(call.query.get("versionId"))


def found(call: Call, entry: Entry | None) -> Entry:
    """The version that a change has found, or the error for one that has found none."""
    if entry:
        return entry
    raise no_such_version() if call.query.get("versionId") else no_such_key(call.key)


async def acknowledged(site: Primary, written: Written) -> VersionedBlob:
    """The blob, once it has the copies that its type asks for."""
    await waiting.until_verified(
        site, [written.blob.id], written.copies_wanted, site.settings.silence_timeout, or_successors=True
    )
    return written.blob


def _as_text(headers: Mapping[str, str], limit: int) -> dict[str, str]:
    if sum(len(name) + len(value) for name, value in headers.items()) > limit:
        raise S3Error("MetadataTooLarge", f"The names and values of these headers may total {limit} bytes here.")
    with suppress(UnicodeError):
        text = {name: headers[name].encode("latin-1").decode() for name in sorted(headers)}
        if all(map(can_be_header, text, text.values())):
            return text
    raise S3Error("InvalidArgument", "Metadata needs a header's name, and UTF-8 without control characters.")
