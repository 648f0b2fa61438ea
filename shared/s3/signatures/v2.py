"""Signature Version 2, with which boto3 presigns URLs and forms by default."""

import base64
import hmac
import re

from shared.s3.call import Call
from shared.s3.errors import S3Error
from shared.s3.operations import SUBRESOURCES
from shared.s3.signatures.common import Signature, require_among, require_recent, require_unexpired, spellings_of_path
from shared.web.conditions import http_date
from shared.wire.headers import STORED_HEADERS, as_header

_SIGNED = SUBRESOURCES | {f"response-{name}" for name in ("content-type", *STORED_HEADERS)}
_POSING = re.compile(f"&({'|'.join(_SIGNED)})([=&]|$)")


def in_header(call: Call, credentials: str) -> Signature:
    access_key_id, colon, signature = credentials.strip().partition(":")
    if not colon:
        raise S3Error("InvalidArgument", "Authorization must look like `AWS KEY:SIGNATURE`.")
    date = call.headers.get("date", "")
    require_recent(http_date(call.headers.get("x-amz-date", date)))
    # With x-amz-date, the standard leaves Date out of the signature, and botocore does not.
    return _over_request(call, access_key_id, signature, ["", date] if "x-amz-date" in call.headers else [date])


def in_query(call: Call) -> Signature:
    if not re.fullmatch("[0-9]{1,12}", expires := call.query.get("Expires", "")):
        raise S3Error("AccessDenied", "A presigned URL needs Expires, as a Unix time.")
    require_unexpired(int(expires))
    return _over_request(call, call.query["AWSAccessKeyId"], call.query.get("Signature", ""), [expires])


def in_form(access_key_id: str, policy: str, signature: str) -> Signature:
    return Signature(access_key_id, lambda secret: require_among(signature, [_sign(secret, as_header(policy))]))


def _over_request(call: Call, access_key_id: str, signature: str, dates: list[str]) -> Signature:
    def verify(secret: str) -> None:
        headers = call.headers
        start = f"{call.method}\n{headers.get('content-md5', '')}\n{headers.get('content-type', '')}"
        amz = "".join(f"{name}:{headers[name]}\n" for name in sorted(headers) if name.startswith("x-amz-"))
        texts = (f"{start}\n{date}\n{amz}{resource}" for date in dates for resource in _resources(call))
        require_among(signature, (_sign(secret, text) for text in texts))

    return Signature(access_key_id, verify)


def _resources(call: Call) -> list[str]:
    in_host = f"/{call.head.bucket_in_host}" if call.head.bucket_in_host else ""
    paths = [in_host + path for path in spellings_of_path(call)]
    if call.bucket and not call.key:
        paths = [f"/{call.bucket}", f"/{call.bucket}/"]
    signed = sorted(pair for pair in call.parameters if pair[0] in _SIGNED)
    if any(_POSING.search(value) for _, value in signed):
        raise S3Error("InvalidArgument", "A parameter's value holds what a signature would take for another one.")
    query = as_header("&".join(f"{name}={value}" if value else name for name, value in signed))
    return [f"{path}?{query}" if query else path for path in paths]


def _sign(secret: str, text: str) -> str:
    return base64.b64encode(hmac.digest(secret.encode(), text.encode("latin-1", "replace"), "sha1")).decode()
