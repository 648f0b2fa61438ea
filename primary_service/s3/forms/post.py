"""PostObject."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from urllib.parse import urlencode

from primary_service.blobs.put import Writer
from primary_service.blobs.upload import Upload, limited_to_scope
from primary_service.s3.forms import policy
from primary_service.s3.forms.body import read_form
from primary_service.s3.objects import sealing, stored_as
from primary_service.s3.writes import acknowledged, as_s3_write, description_in, lock_asked, with_attributes
from shared.s3 import tags, xml
from shared.s3.call import Answer, Call, checked_key
from shared.s3.errors import S3Error
from shared.s3.operations import refuse_unkept_promises
from shared.s3.payload import Claims, require_within
from shared.s3.signatures import v2, v4
from shared.s3.signatures.common import Signature
from shared.wire.access import Grant, Scope
from shared.wire.headers import as_header


async def post(writer: Writer, authenticate: Callable[[Signature], Awaitable[Grant]], call: Call) -> Answer:
    site = writer.site
    form = await read_form(call.sent_headers.get("content-type", ""), call.body())
    if not (key := checked_key(form.fields.get("key", "").replace("${filename}", form.file_name))):
        raise S3Error("InvalidArgument", "The form needs a key, before its file.")
    grant = call.grant = await authenticate(_signature_in(form.fields))
    fields = form.fields | {"key": key, "bucket": call.bucket}
    smallest, largest = policy.enforce(fields["policy"], fields, site.settings.max_blob_size)
    grant.require_scope(Scope.CREATE)
    grant.require(call.type, key)

    headers = {"x-amz-acl" if name == "acl" else name: as_header(value) for name, value in fields.items()}
    refuse_unkept_promises(headers)
    description, claims = description_in(site, headers), Claims(headers)
    if tagging := fields.get("tagging"):
        given = xml.parse(tagging.encode(), "Tagging").iter("Tag")
        description = with_attributes(description, tags=tags.tags_in(given, tags.MOST_ON_OBJECT))
    upload = Upload(key, check=limited_to_scope(grant), algorithms=claims.algorithms, seal=sealing(description, claims))
    upload = as_s3_write(call, upload, await lock_asked(site, call, headers))
    written = await writer.put(call.type, upload, _within(form.content, smallest, largest), grant.name)
    return _success(fields, stored_as(await acknowledged(site, written)) | {"Location": call.url_of(key)})


def _signature_in(fields: Mapping[str, str]) -> Signature:
    if "policy" not in fields:
        raise S3Error("AccessDenied", "The form has no signed policy.")
    if fields.keys() >= {"x-amz-credential", "x-amz-signature"}:
        return v4.in_form(fields["x-amz-credential"], fields["policy"], fields["x-amz-signature"])
    if fields.keys() >= {"awsaccesskeyid", "signature"}:
        return v2.in_form(fields["awsaccesskeyid"], fields["policy"], fields["signature"])
    raise S3Error("InvalidArgument", "The form needs x-amz-credential and x-amz-signature, or those of version 2.")


async def _within(content: AsyncIterator[bytes], smallest: int, largest: int) -> AsyncIterator[bytes]:
    size = 0
    async for chunk in content:
        require_within(size := size + len(chunk), largest)
        yield chunk
    if size < smallest:
        raise S3Error("EntityTooSmall", f"The policy asks for at least {smallest} bytes.")


def _success(fields: Mapping[str, str], headers: dict[str, str]) -> Answer:
    bucket, key, etag = fields["bucket"], fields["key"], headers["ETag"]
    if (url := fields.get("success_action_redirect") or fields.get("redirect")) and url.isprintable():
        query = urlencode({"bucket": bucket, "key": key, "etag": etag})
        return Answer(303, headers | {"Location": f"{url}{'&' if '?' in url else '?'}{query}"})
    if (status := fields.get("success_action_status")) == "201":
        content = {"Location": headers["Location"], "Bucket": bucket, "Key": key, "ETag": etag}
        return Answer.of("PostResponse", content, headers, 201)
    return Answer(200 if status == "200" else 204, headers)
