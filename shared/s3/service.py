"""Answering S3 requests at a site: who is calling, whether they may, and then the operation."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

from shared.db.catalog import StoredBlob
from shared.db.secrets import s3_holders
from shared.s3 import buckets, cors, lifecycle, listings, locks, objects
from shared.s3.call import Answer, Call
from shared.s3.errors import S3Error, in_s3_terms
from shared.s3.operations import Operation, operation_of, refuse_unkept_promises
from shared.s3.signatures import signature_of
from shared.s3.signatures.common import Signature
from shared.site import Site
from shared.store.contract import FileError
from shared.tasks import Lookups, cancel_all
from shared.wire.access import Grant, S3Keys
from shared.wire.errors import GeoblobError, printable

Handler = Callable[[Call], Awaitable[Answer]]
Result = TypeVar("Result")


class Service(ABC):
    def __init__(self, site: Site) -> None:
        self.site = site
        self._holders = Lookups(partial(s3_holders, site.db))
        get_object = partial(objects.get, site, self.replication_status)
        self.handlers: dict[str, Handler] = {
            "ListBuckets": partial(buckets.list_all, site),
            "HeadBucket": partial(buckets.head, site),
            "GetBucketLocation": partial(buckets.get_location, site),
            "GetBucketVersioning": partial(buckets.get_versioning, site),
            "GetObjectLockConfiguration": partial(locks.get_configuration, site),
            "GetBucketLifecycleConfiguration": partial(lifecycle.get, site),
            "GetBucketTagging": partial(buckets.get_tagging, site),
            "GetBucketPolicy": partial(buckets.get_policy, site),
            "GetBucketAcl": partial(buckets.get_acl, site),
            "PutBucketAcl": partial(buckets.put_acl, site),
            "GetBucketCors": partial(cors.get, site),
            "Preflight": partial(cors.preflight, site),
            "ListObjects": partial(listings.list_v1, site),
            "ListObjectsV2": partial(listings.list_v2, site),
            "ListObjectVersions": partial(listings.list_versions, site),
            "GetObject": get_object,
            "HeadObject": get_object,
            "GetObjectAttributes": partial(objects.get_attributes, site),
            "GetObjectTagging": partial(objects.get_tagging, site),
            "GetObjectRetention": partial(locks.get_retention, site),
            "GetObjectLegalHold": partial(locks.get_legal_hold, site),
            "GetObjectAcl": partial(buckets.get_acl, site),
            "PutObjectAcl": partial(buckets.put_acl, site),
        }

    @abstractmethod
    async def replication_status(self, blob: StoredBlob) -> str | None: ...

    async def answer(self, call: Call) -> Answer:
        try:
            operation = operation_of(call)
            if operation.scope:
                call.grant = await self.authenticate(signature_of(call))
                call.grant.require_scope(operation.scope)
                if call.bucket or call.key:  # a listing or a bulk delete checks its own keys
                    call.grant.require(call.type, call.key or call.grant.prefix)
                refuse_unkept_promises(call.headers)
            return await self.perform(operation, call)
        except FileError as error:
            return refusal(call, error.as_problem())
        except GeoblobError as error:
            return refusal(call, error)

    async def perform(self, operation: Operation, call: Call) -> Answer:
        return await self.handlers[operation.name](call)

    async def authenticate(self, signature: Signature) -> Grant:
        if not (holder := await self.holder_of(signature.access_key_id)):
            raise S3Error("InvalidAccessKeyId", "This site does not know that access key, or its token has expired.")
        grant, keys = holder
        signature.verify(keys.secret_access_key)
        return grant

    async def holder_of(self, access_key_id: str) -> tuple[Grant, S3Keys] | None:
        return await self._holders.get(access_key_id)

    async def with_pulses(self, call: Call, work: Coroutine[Any, Any, Result]) -> AsyncGenerator[Result | None]:
        """Yield the work's result, and before that None whenever a caller who has sent it all should hear something."""
        task = asyncio.create_task(work)
        try:
            while not (await asyncio.wait([task], timeout=self.site.settings.brief_wait))[0]:
                if call.is_received:
                    yield None
            yield task.result()
        finally:
            await cancel_all([task])


def refusal(call: Call, cause: GeoblobError) -> Answer:
    error = in_s3_terms(cause)
    headers = {"x-amz-request-id": call.id, **error.headers} | ({"Retry-After": "1"} if error.status == 503 else {})
    if cause.code == "range_not_satisfiable":
        headers["Content-Range"] = f"bytes */{cause.extra['size']}"
    content = {"Code": error.code, "Message": printable(error.detail), "RequestId": call.id}
    return Answer.of("Error", content, headers, error.status)
