"""Checking who has signed a request."""

from shared.s3.call import Call
from shared.s3.errors import S3Error
from shared.s3.signatures import v2, v4
from shared.s3.signatures.common import Signature


def signature_of(call: Call) -> Signature:
    """The request's signature, once its form and time are found in order."""
    scheme, _, credentials = call.sent_headers.get("authorization", "").partition(" ")
    if scheme == v4.ALGORITHM:
        return v4.in_header(call, credentials)
    if scheme == "AWS":
        return v2.in_header(call, credentials)
    if scheme.startswith("AWS"):
        raise S3Error("InvalidArgument", f"Sign with {v4.ALGORITHM}, or with signature version 2.")
    if "X-Amz-Credential" in call.query:
        return v4.in_query(call)
    if "AWSAccessKeyId" in call.query:
        return v2.in_query(call)
    raise S3Error("AccessDenied", "The request is not signed. `geoblob s3-env` prints keys; the REST API is on /docs.")
