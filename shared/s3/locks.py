"""Reading Object Lock: a bucket's configuration, and an object's retention and legal hold."""

import math

from shared.db.lifecycle import DAY
from shared.s3 import objects
from shared.s3.call import Answer, Call
from shared.s3.errors import S3Error
from shared.s3.lock_headers import exactly
from shared.site import Site
from shared.wire.admin import TypeRecord
from shared.wire.locks import Lock

YEAR = 365 * DAY


async def get_configuration(site: Site, call: Call) -> Answer:
    type = await site.catalog.type_named(call.type)
    if not type.has_object_lock:
        raise S3Error("ObjectLockConfigurationNotFoundError", "The bucket has no Object Lock.")
    rule = None
    if retention := type.retention:
        in_years = type.attributes.get("retention_in_years") and not retention.seconds % YEAR
        period = {"Years": retention.seconds // YEAR} if in_years else {"Days": math.ceil(retention.seconds / DAY)}
        rule = {"DefaultRetention": {"Mode": retention.mode.upper(), **period}}
    return Answer.of("ObjectLockConfiguration", {"ObjectLockEnabled": "Enabled", "Rule": rule})


async def get_retention(site: Site, call: Call) -> Answer:
    lock = await _lock_of(site, call)
    if not (lock.lock_mode and lock.retain_until):
        raise S3Error("NoSuchObjectLockConfiguration", "The object has no retention.")
    return Answer.of("Retention", {"Mode": lock.lock_mode.upper(), "RetainUntilDate": exactly(lock.retain_until)})


async def get_legal_hold(site: Site, call: Call) -> Answer:
    return Answer.of("LegalHold", {"Status": "ON" if (await _lock_of(site, call)).legal_hold else "OFF"})


async def require_object_lock(site: Site, name: str) -> TypeRecord:
    if not (type := await site.catalog.type_named(name)).has_object_lock:
        raise S3Error("InvalidRequest", "The bucket has no Object Lock configuration.")
    return type


async def _lock_of(site: Site, call: Call) -> Lock:
    """The object's lock. One that was set through REST shows even in a bucket without Object Lock."""
    blob = await objects.named_by(site, call)
    if not (blob.lock_mode or blob.legal_hold):
        await require_object_lock(site, call.type)
    return blob
