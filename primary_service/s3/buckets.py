"""Making, changing and removing buckets."""

import re
from typing import Any

from primary_service.db import feed, type_changes
from primary_service.site import Primary
from shared.db import events, types, uploads
from shared.db.engine import Connection
from shared.db.lifecycle import Rule, as_settings
from shared.s3 import cors, lifecycle, tags, xml
from shared.s3.call import Answer, Call
from shared.s3.errors import S3Error
from shared.s3.payload import document_in
from shared.wire.access import Scope
from shared.wire.events import Kind

_MOST_BUCKETS = 1000  # each is in every page of the feed and every heartbeat
_LOCK_HEADER = "x-amz-bucket-object-lock-enabled"
_NAME = re.compile(r"(?![0-9]+(\.[0-9]+){3}$)(?!.*(\.[.-]|-\.))[a-z0-9][a-z0-9._-]{1,61}[a-z0-9]")


async def create(site: Primary, call: Call) -> Answer:
    """Many tools make sure of their bucket before each upload, so one that exists needs no admin."""
    given = (await document_in(call, "CreateBucketConfiguration")).iter("Tag") if call.has_body else ()
    if (with_lock := call.headers.get(_LOCK_HEADER, "").lower()) not in ("true", "false", ""):
        raise S3Error("InvalidArgument", f"{_LOCK_HEADER} must be true or false.")
    if call.type not in (known := {type.name for type in await site.catalog.types()}):
        call.grant.require_scope(Scope.ADMIN)
        if not _NAME.fullmatch(call.bucket):
            detail = "A bucket's name has 3 to 63 of a-z, 0-9, dots and hyphens, with a letter or digit at each end."
            raise S3Error("InvalidBucketName", detail)
        if len(known) >= _MOST_BUCKETS:
            raise S3Error("TooManyBuckets", f"There may be at most {_MOST_BUCKETS} buckets.")
        async with site.administering() as connection:
            if await type_changes.add_type(connection, call.type):
                asked = {"tags": tags.tags_in(given, tags.MOST_ON_BUCKET), "object_lock": with_lock == "true"}
                attributes = {name: value for name, value in asked.items() if value}
                await type_changes.change_type(
                    connection, call.type, versioning=with_lock == "true", attributes=attributes
                )
                await events.record(connection, Kind.TYPE_ADDED, call.grant.name, call.type, **attributes)
    if with_lock == "true" and not (await site.catalog.type_named(call.type)).has_object_lock:
        raise S3Error("InvalidBucketState", "The bucket exists, and has no Object Lock.")
    return Answer(headers={"Location": f"/{call.bucket}"})


async def delete(site: Primary, call: Call) -> Answer:
    async with site.without_writers() as (connection, fence, _):
        if fence:
            raise fence.refusal()
        if not await type_changes.remove_type(connection, call.type):
            raise S3Error("BucketNotEmpty", "The bucket has objects, versions or delete markers. Delete them first.")
        await uploads.drop_all_of(connection, call.type)
        await events.record(connection, Kind.TYPE_REMOVED, call.grant.name, call.type)
        await feed.advance(connection)
    site.feed_grew.wake()
    site.to_purge.wake()
    return Answer(204)


async def put_tagging(site: Primary, call: Call) -> Answer:
    await _set(site, call, tags=tags.tags_in((await document_in(call, "Tagging")).iter("Tag"), tags.MOST_ON_BUCKET))
    return Answer(204)


async def put_cors(site: Primary, call: Call) -> Answer:
    await _set(site, call, cors=cors.rules_in(await document_in(call, "CORSConfiguration")))
    return Answer()


async def put_versioning(site: Primary, call: Call) -> Answer:
    document = await document_in(call, "VersioningConfiguration")
    if "Enabled" in (*xml.texts(document, "MfaDelete"), *xml.texts(document, "MFADelete")):
        raise S3Error("NotImplemented", "geoblob does not implement MFA delete. Object Lock protects versions.")
    xml.only(document, "Status", "MfaDelete", "MFADelete")
    versioning = xml.one_of(document, "Status", "Enabled", "Suspended") == "Enabled"
    async with site.administering() as connection:
        if not versioning and (await types.require(connection, call.type)).has_object_lock:
            raise S3Error("InvalidBucketState", "The bucket has Object Lock, which needs versioning.")
        await change(connection, call, versioning=versioning, attributes={"suspended": not versioning})
    site.after_rescue()
    return Answer()


async def put_lifecycle(site: Primary, call: Call) -> Answer:
    await _set_rules(site, call, lifecycle.rules_in(await document_in(call, "LifecycleConfiguration")))
    return Answer()


async def delete_lifecycle(site: Primary, call: Call) -> Answer:
    await _set_rules(site, call, [])
    return Answer(204)


async def _set_rules(site: Primary, call: Call, rules: list[Rule]) -> None:
    async with site.administering() as connection:
        await change(connection, call, **as_settings(rules, await types.require(connection, call.type)))
    site.after_rescue()


async def unset(site: Primary, attribute: str, call: Call) -> Answer:
    await _set(site, call, **{attribute: None})
    return Answer(204)


async def _set(site: Primary, call: Call, **attributes: Any) -> None:
    async with site.administering() as connection:
        await change(connection, call, attributes=attributes)


async def change(connection: Connection, call: Call, **settings: Any) -> None:
    """Change the bucket's settings, and record who did."""
    await type_changes.change_type(connection, call.type, **settings)
    await events.record(connection, Kind.TYPE_CHANGED, call.grant.name, call.type, **settings)
