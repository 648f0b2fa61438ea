"""Which operation a request asks for, and what that needs of a token."""

from typing import NamedTuple

from shared.s3.call import Call
from shared.s3.errors import S3Error
from shared.wire.access import Scope

OWNER = {"ID": "geoblob", "DisplayName": "geoblob"}
"""Everything has this one owner."""


class Operation(NamedTuple):
    name: str
    scope: Scope | None
    """None if the signature is not in the request's head, so that the operation checks it."""

    @property
    def may_be_slow(self) -> bool:
        """Whether clients take spaces before its answer, and an error after its status."""
        return self.name in ("CopyObject", "UploadPartCopy", "CompleteMultipartUpload")


_OPERATIONS = {
    "GET /": Operation("ListBuckets", Scope.READ),
    "HEAD /bucket": Operation("HeadBucket", Scope.READ),
    "PUT /bucket": Operation("CreateBucket", Scope.READ),  # a new one needs admin
    "DELETE /bucket": Operation("DeleteBucket", Scope.ADMIN),
    "GET /bucket": Operation("ListObjects", Scope.READ),
    "GET /bucket?list-type": Operation("ListObjectsV2", Scope.READ),
    "GET /bucket?versions": Operation("ListObjectVersions", Scope.READ),
    "GET /bucket?uploads": Operation("ListMultipartUploads", Scope.READ),
    "GET /bucket?location": Operation("GetBucketLocation", Scope.READ),
    "GET /bucket?versioning": Operation("GetBucketVersioning", Scope.READ),
    "PUT /bucket?versioning": Operation("PutBucketVersioning", Scope.ADMIN),
    "GET /bucket?object-lock": Operation("GetObjectLockConfiguration", Scope.READ),
    "PUT /bucket?object-lock": Operation("PutObjectLockConfiguration", Scope.ADMIN),
    "GET /bucket?lifecycle": Operation("GetBucketLifecycleConfiguration", Scope.READ),
    "PUT /bucket?lifecycle": Operation("PutBucketLifecycleConfiguration", Scope.ADMIN),
    "DELETE /bucket?lifecycle": Operation("DeleteBucketLifecycle", Scope.ADMIN),
    "GET /bucket?policy": Operation("GetBucketPolicy", Scope.READ),
    "GET /bucket?acl": Operation("GetBucketAcl", Scope.READ),
    "PUT /bucket?acl": Operation("PutBucketAcl", Scope.ADMIN),
    "GET /bucket?cors": Operation("GetBucketCors", Scope.READ),
    "PUT /bucket?cors": Operation("PutBucketCors", Scope.ADMIN),
    "DELETE /bucket?cors": Operation("DeleteBucketCors", Scope.ADMIN),
    "GET /bucket?tagging": Operation("GetBucketTagging", Scope.READ),
    "PUT /bucket?tagging": Operation("PutBucketTagging", Scope.ADMIN),
    "DELETE /bucket?tagging": Operation("DeleteBucketTagging", Scope.ADMIN),
    "POST /bucket?delete": Operation("DeleteObjects", Scope.WRITE),
    "POST /bucket": Operation("PostObject", None),
    "GET /bucket/key": Operation("GetObject", Scope.READ),
    "HEAD /bucket/key": Operation("HeadObject", Scope.READ),
    "PUT /bucket/key": Operation("PutObject", Scope.CREATE),
    "COPY /bucket/key": Operation("CopyObject", Scope.CREATE),
    "DELETE /bucket/key": Operation("DeleteObject", Scope.WRITE),
    "GET /bucket/key?attributes": Operation("GetObjectAttributes", Scope.READ),
    "GET /bucket/key?acl": Operation("GetObjectAcl", Scope.READ),
    "PUT /bucket/key?acl": Operation("PutObjectAcl", Scope.CREATE),
    "GET /bucket/key?tagging": Operation("GetObjectTagging", Scope.READ),
    "PUT /bucket/key?tagging": Operation("PutObjectTagging", Scope.WRITE),
    "DELETE /bucket/key?tagging": Operation("DeleteObjectTagging", Scope.WRITE),
    "GET /bucket/key?retention": Operation("GetObjectRetention", Scope.READ),
    "PUT /bucket/key?retention": Operation("PutObjectRetention", Scope.WRITE),
    "GET /bucket/key?legal-hold": Operation("GetObjectLegalHold", Scope.READ),
    "PUT /bucket/key?legal-hold": Operation("PutObjectLegalHold", Scope.WRITE),
    "POST /bucket/key?uploads": Operation("CreateMultipartUpload", Scope.CREATE),
    "PUT /bucket/key?uploadId": Operation("UploadPart", Scope.CREATE),
    "COPY /bucket/key?uploadId": Operation("UploadPartCopy", Scope.CREATE),
    "GET /bucket/key?uploadId": Operation("ListParts", Scope.READ),
    "POST /bucket/key?uploadId": Operation("CompleteMultipartUpload", Scope.CREATE),
    "DELETE /bucket/key?uploadId": Operation("AbortMultipartUpload", Scope.CREATE),
}
_PREFLIGHT = Operation("Preflight", None)

SUBRESOURCES = {
    *("accelerate", "acl", "analytics", "cors", "delete", "inventory", "legal-hold", "lifecycle", "location"),
    *("logging", "metrics", "notification", "object-lock", "partNumber", "policy", "replication", "requestPayment"),
    *("restore", "retention", "select", "select-type", "tagging", "torrent", "uploadId", "uploads", "versionId"),
    *("versioning", "versions", "website"),
}
"""The parameters that say what a request is about, and that a signature of version 2 therefore covers."""
_SELECTING = (SUBRESOURCES | {"attributes", "list-type"}) - {"partNumber", "versionId"}
_MAY_BE_EMPTY = {
    *("prefix", "delimiter", "marker", "key-marker", "version-id-marker", "upload-id-marker", "part-number-marker"),
    *("start-after", "continuation-token", "encoding-type", "fetch-owner", "bucket-region", "versionId"),
    *("max-keys", "max-uploads", "max-parts", "max-buckets"),
}
_UNKEPT_PROMISES = (
    *(
        "x-amz-server-side-encryption",
        "x-amz-copy-source-server-side-encryption",
        "x-amz-grant-",
    ),
    *("x-amz-website-redirect-location", "x-amz-write-offset-bytes", "x-amz-mfa", "x-amz-if-match-", "x-amz-rename-"),
)
_ONLY_VALUES = {"x-amz-acl": "private"}


def operation_of(call: Call) -> Operation:
    if call.method == "OPTIONS":
        return _PREFLIGHT
    method = "COPY" if call.method == "PUT" and "x-amz-copy-source" in call.headers else call.method
    target = "/bucket/key" if call.key else "/bucket" if call.bucket else "/"
    # A subresource that we have never heard of must not turn into a PUT or DELETE of the object itself.
    selected = sorted(name for name, value in call.query.items() if name in _SELECTING or _is_bare(name, value))
    asked = f"{target}?{'&'.join(selected)}".removesuffix("?")
    if call.method != "COPY" and (operation := _OPERATIONS.get(f"{method} {asked}")):
        return operation
    if selected:
        raise S3Error("NotImplemented", f"geoblob does not implement {call.method} {asked[:200]}.")
    raise S3Error("MethodNotAllowed", f"S3 has no such {call.method} of {target}.")


def refuse_unkept_promises(headers: dict[str, str]) -> None:
    """Refuse a header that asks for protection that geoblob does not give."""
    for name, value in headers.items():
        if value and (name.startswith(_UNKEPT_PROMISES) or _ONLY_VALUES.get(name, value.lower()) != value.lower()):
            but = f" other than {_ONLY_VALUES[name]}" if name in _ONLY_VALUES else ""
            raise S3Error("NotImplemented", f"geoblob does not implement {name[:80]}{but}. Leave it out.")
        if name.endswith("-expected-bucket-owner") and value != OWNER["ID"]:
            raise S3Error("AccessDenied", f"The owner of every bucket is {OWNER['ID']}.")


def _is_bare(name: str, value: str) -> bool:
    return not value and name not in _MAY_BE_EMPTY and not name.lower().startswith(("x-amz-", "response-", "content-"))
