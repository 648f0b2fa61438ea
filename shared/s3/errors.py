"""S3's error codes, and geoblob's own errors in their terms."""

from collections.abc import Mapping

from shared.wire.errors import GeoblobError

_CODES_BY_STATUS = {
    400: """
        AuthorizationHeaderMalformed AuthorizationQueryParametersError BadDigest BadRequest EntityTooLarge
        EntityTooSmall IncompleteBody InvalidArgument InvalidBucketName InvalidDigest InvalidPart InvalidPartOrder
        InvalidPolicyDocument InvalidRequest InvalidRetentionPeriod InvalidTag InvalidURI KeyTooLongError
        MalformedPOSTRequest MalformedTrailerError MalformedXML MaxMessageLengthExceeded
        MaxPostPreDataLengthExceededError MetadataTooLarge RequestTimeout TooManyBuckets XAmzContentSHA256Mismatch
    """,
    403: "AccessDenied AccessForbidden InvalidAccessKeyId RequestTimeTooSkewed SignatureDoesNotMatch",
    404: """
        NoSuchBucket NoSuchBucketPolicy NoSuchCORSConfiguration NoSuchKey NoSuchLifecycleConfiguration
        NoSuchObjectLockConfiguration NoSuchTagSet NoSuchUpload NoSuchVersion ObjectLockConfigurationNotFoundError
    """,
    405: "MethodNotAllowed",
    409: "BucketNotEmpty InvalidBucketState",
    411: "MissingContentLength",
    412: "PreconditionFailed",
    416: "InvalidRange",
    501: "NotImplemented",
    503: "ServiceUnavailable",
    507: "InsufficientStorage",
}
_STATUS = {code: status for status, codes in _CODES_BY_STATUS.items() for code in codes.split()}
_TRANSLATED = {
    "upload_incomplete": "IncompleteBody",
    "forbidden": "AccessDenied",
    "locked": "AccessDenied",
    "not_found": "NoSuchKey",
    "unknown_type": "NoSuchBucket",
    "upload_stalled": "RequestTimeout",
    "too_large": "EntityTooLarge",
    "range_not_satisfiable": "InvalidRange",
    "invalid_request": "InvalidArgument",
    "invalid_key": "InvalidArgument",
    "invalid_cursor": "InvalidArgument",
    "upload_gone": "NoSuchUpload",
    "part_lost": "InvalidPart",
    "store_full": "InsufficientStorage",
}


class S3Error(GeoblobError):
    def __init__(self, code: str, detail: str, headers: Mapping[str, str] = {}) -> None:
        super().__init__(code, detail, status=_STATUS[code])
        self.headers = headers


def in_s3_terms(error: GeoblobError) -> S3Error:
    """Whatever is not the caller's fault becomes the 503 that clients retry."""
    if isinstance(error, S3Error):
        return error
    return S3Error(_TRANSLATED.get(error.code, "ServiceUnavailable"), error.detail)
