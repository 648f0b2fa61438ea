"""Making, changing and removing buckets."""

import re
from typing import Any

from primary_service.db import admin, feed
from primary_service.site import Primary
from shared.db import uploads
from shared.s3 import cors, tags
from shared.s3.call import Answer, Call
from shared.s3.errors import S3Error
from shared.s3.payload import document_in
from shared.wire.access import Scope

_MOST_BUCKETS = 1000  # each is in every page of the feed and every heartbeat
_NAME = re.compile(r"(?![0-9]+(\.[0-9]+){3}$)(?!.*(\.[.-]|-\.))[a-z0-9][a-z0-9._-]{1,61}[a-z0-9]")


async def create(site: Primary, call: Call) -> Answer:
    """Many tools make sure of their bucket before each upload, so one that exists needs no admin."""
    given = (await document_in(call, "CreateBucketConfiguration")).iter("Tag") if call.has_body else ()
    if call.type not in (known := {type.name for type in await site.catalog.types()}):
        call.grant.require_scope(Scope.ADMIN)
        if not _NAME.fullmatch(call.bucket):
            detail = "A bucket's name has 3 to 63 of a-z, 0-9, dots and hyphens, with a letter or digit at each end."
            raise S3Error("InvalidBucketName", detail)
        if len(known) >= _MOST_BUCKETS:
            raise S3Error("TooManyBuckets", f"There may be at most {_MOST_BUCKETS} buckets.")
        async with site.administering() as connection:
            if await admin.add_type(connection, call.type) and (new := tags.tags_in(given, tags.MOST_ON_BUCKET)):
                await admin.describe_type(connection, call.type, tags=new)
    return Answer(headers={"Location": f"/{call.bucket}"})


async def delete(site: Primary, call: Call) -> Answer:
    async with site.without_writers() as (connection, fence, _):
        if fence:
            raise fence.refusal()
        if not await admin.remove_type(connection, call.type):
            raise S3Error("BucketNotEmpty", "The bucket has objects. Delete them first.")
        await uploads.drop_all_of(connection, call.type)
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


async def unset(site: Primary, attribute: str, call: Call) -> Answer:
    await _set(site, call, **{attribute: None})
    return Answer(204)


async def _set(site: Primary, call: Call, **attributes: Any) -> None:
    async with site.administering() as connection:
        await admin.describe_type(connection, call.type, **attributes)
