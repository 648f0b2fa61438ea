"""Reading buckets and their settings."""

from datetime import datetime

from shared.s3 import objects
from shared.s3.call import Answer, Call
from shared.s3.errors import S3Error
from shared.s3.operations import OWNER
from shared.s3.tags import tags_as_answer
from shared.site import Site
from shared.wire.admin import TypeRecord

_MOST_LISTED = 10_000
_GRANTEE = 'Grantee xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:type="CanonicalUser"'


async def list_all(site: Site, call: Call) -> Answer:
    prefix, after = call.query.get("prefix"), call.query.get("continuation-token", "")
    most = call.number("max-buckets", _MOST_LISTED) or 1
    usable = {
        _bucket_name(type): type
        for type in await site.catalog.types()
        if call.grant.covers(type.name, call.grant.prefix)
    }
    names = sorted(name for name in usable if name > after and name.startswith(prefix or ""))
    listed = [{"Name": name, "CreationDate": _made_at(site, usable[name])} for name in names[:most]]
    following = names[most - 1] if names[most:] else None
    content = {"Owner": OWNER, "Buckets": {"Bucket": listed}, "Prefix": prefix, "ContinuationToken": following}
    return Answer.of("ListAllMyBucketsResult", content)


async def head(site: Site, call: Call) -> Answer:
    await site.catalog.type_named(call.type)
    return Answer(headers={"x-amz-bucket-region": "us-east-1"})


async def get_location(site: Site, call: Call) -> Answer:
    await site.catalog.type_named(call.type)
    return Answer.of("LocationConstraint", "")


async def get_versioning(site: Site, call: Call) -> Answer:
    type = await site.catalog.type_named(call.type)
    status = "Enabled" if type.versioning else "Suspended" if type.has_versions else None
    return Answer.of("VersioningConfiguration", {"Status": status})


async def get_tagging(site: Site, call: Call) -> Answer:
    if tags := (await site.catalog.type_named(call.type)).attributes.get("tags"):
        return tags_as_answer(tags)
    raise S3Error("NoSuchTagSet", "The bucket has no tags.")


async def get_policy(site: Site, call: Call) -> Answer:
    """No bucket has one. `mc` would take NotImplemented to mean that it is open to all."""
    await site.catalog.type_named(call.type)
    raise S3Error("NoSuchBucketPolicy", "The bucket has no policy.")


async def get_acl(site: Site, call: Call) -> Answer:
    """Of a bucket or an object. Each is private."""
    await (objects.named_by(site, call) if call.key else site.catalog.type_named(call.type))
    grant = {_GRANTEE: OWNER, "Permission": "FULL_CONTROL"}
    return Answer.of("AccessControlPolicy", {"Owner": OWNER, "AccessControlList": {"Grant": grant}})


async def put_acl(site: Site, call: Call) -> Answer:
    """Setting the canned `private` changes nothing."""
    if call.has_body or not call.headers.get("x-amz-acl"):
        raise S3Error("NotImplemented", "The only grant that geoblob implements is `x-amz-acl: private`.")
    await get_acl(site, call)
    return Answer()


def _bucket_name(type: TypeRecord) -> str:
    return type.name.replace("_", "-")


def _made_at(site: Site, type: TypeRecord) -> datetime:
    made_at: datetime = site.identity.created_at
    return datetime.fromisoformat(type.attributes["created_at"]) if "created_at" in type.attributes else made_at
