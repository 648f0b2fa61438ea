"""S3 at the primary, for its own clients and for those of its secondaries."""

from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import aclosing
from functools import partial

from primary_service.blobs.put import Writer
from primary_service.db import copies, feed
from primary_service.s3 import buckets, completion, copying, deletes, locks, multipart, objects
from primary_service.s3.forms.post import post
from primary_service.site import Primary
from shared.db.catalog import StoredBlob
from shared.s3.call import Answer, Call
from shared.s3.service import Service
from shared.streams import ByteReader
from shared.tasks import Lookups
from shared.wire.errors import GeoblobError
from shared.wire.forwarding import Head, Reply, decode_line, encode_line


class PrimaryService(Service):
    site: Primary

    def __init__(self, writer: Writer) -> None:
        super().__init__(site := writer.site)
        self._replication = Lookups(partial(copies.replication_of, site.db))
        self.handlers |= {
            "CreateBucket": partial(buckets.create, site),
            "DeleteBucket": partial(buckets.delete, site),
            "PutBucketTagging": partial(buckets.put_tagging, site),
            "DeleteBucketTagging": partial(buckets.unset, site, "tags"),
            "PutBucketCors": partial(buckets.put_cors, site),
            "DeleteBucketCors": partial(buckets.unset, site, "cors"),
            "PutBucketVersioning": partial(buckets.put_versioning, site),
            "PutBucketLifecycleConfiguration": partial(buckets.put_lifecycle, site),
            "DeleteBucketLifecycle": partial(buckets.delete_lifecycle, site),
            "PutObjectLockConfiguration": partial(locks.put_configuration, site),
            "PutObjectRetention": partial(locks.put_retention, site),
            "PutObjectLegalHold": partial(locks.put_legal_hold, site),
            "PutObject": partial(objects.put, writer),
            "PostObject": partial(post, writer, self.authenticate),
            "CopyObject": partial(copying.copy, writer),
            "PutObjectTagging": partial(objects.put_tagging, site),
            "DeleteObjectTagging": partial(objects.delete_tagging, site),
            "DeleteObject": partial(deletes.delete, site),
            "DeleteObjects": partial(deletes.delete_many, site),
            "CreateMultipartUpload": partial(multipart.create, site),
            "UploadPart": partial(multipart.upload_part, site),
            "UploadPartCopy": partial(multipart.copy_part, site),
            "ListParts": partial(multipart.list_parts, site),
            "ListMultipartUploads": partial(multipart.list_uploads, site),
            "AbortMultipartUpload": partial(multipart.abort, site),
            "CompleteMultipartUpload": partial(completion.complete, writer),
        }

    async def replication_status(self, blob: StoredBlob) -> str | None:
        return await self._replication.get(copies.Subject(blob.id, blob.type, blob.key, blob.position))

    async def answer_forwarded(self, body: AsyncIterable[bytes]) -> AsyncGenerator[bytes]:
        """Answer a secondary's client. The signature is checked again, so a revoked key writes nowhere."""
        reader = ByteReader(body)
        try:
            call = Call(await decode_line(Head, reader), reader.rest())
        except (ValueError, EOFError):
            raise GeoblobError("bad_request", "The body is not a forwarded request.") from None
        async with aclosing(self.with_pulses(call, self._answer_with_position(call))) as pulses:
            while not (result := await anext(pulses)):
                yield b"\n"
        answer, position = result
        size = answer.headers.get("Content-Length") if answer.rest else len(answer.body)
        reply = {"status": answer.status, "headers": answer.headers, "size": size, "position": position}
        start = encode_line(Reply.model_validate(reply | {"is_streamed": bool(answer.rest)}))
        if not answer.rest:
            yield start + answer.body
            return
        async with aclosing(answer.rest):
            yield start + answer.body
            async for chunk in answer.rest:
                yield chunk

    async def _answer_with_position(self, call: Call) -> tuple[Answer, int]:
        answer = await self.answer(call)
        if call.method in ("GET", "HEAD") or answer.status >= 400 or "partNumber" in call.query:
            return answer, 0
        return answer, await feed.head_covering_all(self.site.db, self.site.sequence)
