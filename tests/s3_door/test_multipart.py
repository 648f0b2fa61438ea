import asyncio
import base64
import hashlib
import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import asyncpg
import pytest
from botocore.exceptions import ClientError

from primary_service.blobs import multipart
from shared.db.locks import Lock
from tests.support.buckets import S3
from tests.support.damage import flip_a_byte
from tests.support.s3_clients import MIB, keys_in, new_keys, read, refused, send, signed, upload_parts
from tests.support.waiting import eventually

PARTS = [os.urandom(5 * MIB), b"the end"]


def without_parts(upload):
    return {name: value for name, value in upload.items() if name != "MultipartUpload"}


def test_parts_become_one_object(client, bucket):
    upload = upload_parts(client, bucket, "key", PARTS, ContentType="a/b", Metadata={"a": "1"}, Tagging="t=1")
    listed = client.get_paginator("list_parts").paginate(**without_parts(upload), PaginationConfig={"PageSize": 1})
    assert [part["Size"] for page in listed for part in page["Parts"]] == list(map(len, PARTS))
    assert keys_in(client, bucket) == []

    etag = hashlib.md5(b"".join(hashlib.md5(part).digest() for part in PARTS)).hexdigest()
    for _ in range(2):
        assert client.complete_multipart_upload(**upload, IfNoneMatch="*")["ETag"] == f'"{etag}-2"'
    assert read(client, bucket, "key") == b"".join(PARTS)
    last = client.get_object(Bucket=bucket, Key="key", PartNumber=2)
    assert (last["Body"].read(), last["PartsCount"], last["ContentType"], last["Metadata"], last["TagCount"]) == (
        PARTS[1],
        2,
        "a/b",
        {"a": "1"},
        1,
    )
    with refused(404, "NoSuchUpload"):
        client.list_parts(**without_parts(upload))


@pytest.mark.parametrize(("algorithm", "kind"), [("SHA256", "COMPOSITE"), ("CRC32", "FULL_OBJECT")])
def test_the_checksum_of_the_whole(direct, bucket, algorithm, kind):
    name = f"Checksum{algorithm}"
    of_content = direct.put_object(Bucket=bucket, Key="whole", Body=b"".join(PARTS), ChecksumAlgorithm=algorithm)[name]
    digests = b"".join(hashlib.sha256(part).digest() for part in PARTS)
    of_digests = direct.put_object(Bucket=bucket, Key="digests", Body=digests, ChecksumAlgorithm=algorithm)[name]
    right, wrong = (f"{of_digests}-2", of_content) if kind == "COMPOSITE" else (of_content, of_digests)
    upload = upload_parts(direct, bucket, "key", PARTS, ChecksumAlgorithm=algorithm, ChecksumType=kind)
    with refused(400, "BadDigest"):
        direct.complete_multipart_upload(**upload, **{name: wrong})
    assert "key" not in keys_in(direct, bucket)
    assert direct.complete_multipart_upload(**upload, **{name: right})["ChecksumType"] == kind
    assert direct.head_object(Bucket=bucket, Key="key", ChecksumMode="ENABLED")[name] == right


def test_a_wrong_list_of_parts_stores_nothing(direct, bucket):
    upload = upload_parts(direct, bucket, "key", [b"small", b"last"])
    first, second = upload["MultipartUpload"]["Parts"]
    for code, parts in (
        ("EntityTooSmall", [first, second]),
        ("InvalidPartOrder", [second, first]),
        ("InvalidPart", [first | {"ETag": second["ETag"]}]),
        ("InvalidPart", [first | {"PartNumber": 3}]),
        ("InvalidPart", [first | {"ChecksumCRC32": "AAAAAA=="}]),
        ("MalformedXML", []),
    ):
        with refused(400, code):
            direct.complete_multipart_upload(**upload | {"MultipartUpload": {"Parts": parts}})
    with refused(404, "NoSuchUpload"):
        direct.complete_multipart_upload(**upload | {"Key": "other"})
    assert keys_in(direct, bucket) == []
    direct.complete_multipart_upload(**upload | {"MultipartUpload": {"Parts": [second]}})
    assert read(direct, bucket, "key") == b"last"


def test_uploads_are_listed_in_pages(client, bucket):
    names = ["a", "a", "a", "b/1", "b/2", "b/3", "c"]
    made = [(key, client.create_multipart_upload(Bucket=bucket, Key=key)["UploadId"]) for key in names]
    pages = partial(
        client.get_paginator("list_multipart_uploads").paginate, Bucket=bucket, PaginationConfig={"PageSize": 2}
    )
    assert [(each["Key"], each["UploadId"]) for page in pages() for each in page["Uploads"]] == made
    grouped = pages(Delimiter="/").build_full_result()
    assert ([each["Key"] for each in grouped["Uploads"]], grouped["CommonPrefixes"]) == (
        ["a", "a", "a", "c"],
        [{"Prefix": "b/"}],
    )


@pytest.mark.parametrize("store_kind", ["folder", S3])
def test_parts_outlive_a_crash_work_across_processes_and_leave_no_file(sites, connect):
    first = sites.new("primary").start()
    second, keys = sites.another_process_of(first).start(), new_keys(first)
    upload, aborted = (upload_parts(connect(first, keys), "upload", key, PARTS) for key in ("key", "aborted"))
    first.kill()
    client = connect(second, keys)
    upload["MultipartUpload"]["Parts"][1]["ETag"] = client.upload_part(
        **without_parts(upload), PartNumber=2, Body=b"again"
    )["ETag"]
    client.abort_multipart_upload(**without_parts(aborted))
    connect(first.start(), keys).complete_multipart_upload(**upload)
    assert read(client, "upload", "key") == PARTS[0] + b"again"
    eventually(lambda: len(first.blob_files()) == 1)


@pytest.mark.long
def test_an_abandoned_upload_expires_and_until_then_is_no_unknown_file(sites, connect):
    site = sites.new("primary").start()
    client = connect(site, new_keys(site))
    upload_parts(client, "upload", "key", [b"1"])
    [part] = site.blob_files()
    (stray := part.with_name(part.name[:-1] + "x")).touch()
    site.stop()
    site.start(lease=1)
    assert eventually(lambda: site.status()["unknown_file_count"]) == 1
    site.stop()
    site.start(upload_expiry=1)
    eventually(lambda: site.blob_files() == [stray])
    assert "Uploads" not in client.list_multipart_uploads(Bucket="upload")


def test_a_damaged_part_never_gets_a_checksum(sites, connect):
    site = sites.new("primary").start()
    client = connect(site, new_keys(site))
    upload = upload_parts(client, "upload", "key", PARTS)
    flip_a_byte(max(site.blob_files(), key=lambda path: path.stat().st_size))
    with refused(400, "InvalidPart"):
        client.complete_multipart_upload(**upload)
    assert site.live_keys() == []
    client.upload_part(**without_parts(upload), PartNumber=1, Body=PARTS[0])
    client.complete_multipart_upload(**upload)
    assert site.contents() == {"key": b"".join(PARTS)}


def join_slowly():
    sources_of = multipart.sources_of

    async def slowly(*arguments):
        await asyncio.sleep(1)
        return await sources_of(*arguments)

    patch.object(multipart, "sources_of", slowly).start()


@pytest.mark.long
def test_a_slow_completion_keeps_its_client_waiting(sites, connect):
    pair = sites.unstarted_pair(silence_timeout=1.5)
    pair.primary.sabotage = join_slowly
    keys = new_keys(pair.primary.start())
    pair.secondary.start().client.wait_until_verified(30)
    for site in pair:
        upload = upload_parts(client := connect(site, keys), "upload", site.role, [b"1"])
        with pytest.raises(ClientError, match="BadDigest"):
            client.complete_multipart_upload(**upload, ChecksumCRC32="AAAAAA==")
        etag = upload["MultipartUpload"]["Parts"][0]["ETag"]
        part = f"<Part><PartNumber>1</PartNumber><ETag>{etag}</ETag></Part>"
        body = f"<CompleteMultipartUpload>{part}</CompleteMultipartUpload>"
        answer = send(
            signed(keys, "POST", f"{site.url}/upload/{site.role}?uploadId={upload['UploadId']}", body.encode())
        )
        assert re.match(r"<\?xml [^>]*>\n +<CompleteMultipartUploadResult", answer.text), answer.text
        assert read(client, "upload", site.role) == b"1"


@contextmanager
def held_before_their_commits(primary, completions):
    """Start these calls, and keep them waiting for their key's lock until the context ends. Yields their futures."""
    waiting = f"SELECT count(*) FROM pg_locks WHERE classid = {Lock.KEYS.value} AND NOT granted"
    with asyncio.Runner() as runner, ThreadPoolExecutor() as threads:
        holder = runner.run(asyncpg.connect(primary.settings["database_url"]))
        try:
            runner.run(holder.execute(f"SELECT pg_advisory_lock({Lock.KEYS.value}, generate_series(0, 1023))"))
            futures = [threads.submit(each) for each in completions]
            eventually(lambda: primary.sql(waiting)[0][0] >= len(futures))
            yield futures
        finally:
            runner.run(holder.close())


def test_overlapping_completions_make_one_version(direct, primary, bucket, type):
    primary.client.change_type(type, versioning=True)
    complete = partial(direct.complete_multipart_upload, **upload_parts(direct, bucket, "key", [bytes(MIB)]))
    with held_before_their_commits(primary, [complete, complete]) as answers:
        pass
    [version] = direct.list_object_versions(Bucket=bucket)["Versions"]
    assert [answer.result()["VersionId"] for answer in answers] == [version["VersionId"]] * 2


def test_no_object_appears_after_an_abort(direct, primary, bucket):
    upload = upload_parts(direct, bucket, "key", [bytes(MIB)])
    with held_before_their_commits(primary, [partial(direct.complete_multipart_upload, **upload)]) as [answer]:
        direct.abort_multipart_upload(**without_parts(upload))
    with refused(404, "NoSuchUpload"):
        answer.result()
    assert not keys_in(direct, bucket)


def completion_with_sha256(client, bucket):
    upload = upload_parts(client, bucket, "key", [b"1"], ChecksumAlgorithm="SHA256")
    return partial(client.complete_multipart_upload, **upload)


def test_a_completions_wrong_checksum_type_is_not_ignored(direct, bucket):
    complete = completion_with_sha256(direct, bucket)
    with refused(400, "BadDigest"):
        complete(ChecksumType="FULL_OBJECT")
    complete(ChecksumType="COMPOSITE")


def test_a_copy_that_asks_for_a_checksum_gets_no_composite_one(direct, bucket):
    completion_with_sha256(direct, bucket)()
    copy = direct.copy_object(Bucket=bucket, Key="copy", CopySource=f"{bucket}/key", ChecksumAlgorithm="SHA256")
    assert base64.b64decode(copy["CopyObjectResult"]["ChecksumSHA256"]) == hashlib.sha256(b"1").digest()


def test_a_completion_never_rests_on_the_file_of_an_equal_blob(primary, direct, bucket, type):
    """That file may be damaged, and the commit drops the parts that a retry would need to replace it."""
    old = primary.client.put(type, "key", b"same")
    direct.complete_multipart_upload(**upload_parts(direct, bucket, "key", [b"same"]))
    [new] = primary.client.blobs(type)
    assert new.id != old.id
    assert primary.file_of(new).read_bytes() == b"same"
