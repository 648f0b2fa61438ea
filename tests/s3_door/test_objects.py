import base64
import hashlib
import os
import zlib
from datetime import timedelta

import httpx
import pytest

from tests.support.damage import flip_a_byte
from tests.support.machine import tree
from tests.support.s3_clients import MIB, keys_in, read, refused
from tests.support.sites import problem_of

ODD_KEYS = ["../x", "/rooted", "a//b", "a/./b", "dir/", "line\nbreak\r", "plus+ %2F?#&<é>", "\x01", "\U0010ffff" * 256]


def test_an_object_is_a_blob(client, primary, bucket, type):
    described = {"ContentType": "text/plain", "CacheControl": "max-age=9", "ContentEncoding": "gzip"}
    described |= {"ContentDisposition": "attachment", "ContentLanguage": "de", "Metadata": {"a_b": "1  2"}}
    etag = client.put_object(Bucket=bucket, Key="a/b", Body=b"content", Tagging="k=v%20w", **described)["ETag"]
    assert etag == f'"{hashlib.md5(b"content").hexdigest()}"'
    found = client.get_object(Bucket=bucket, Key="a/b", ChecksumMode="ENABLED")
    assert {name: found[name] for name in described} == described
    assert (found["Body"].read(), found["ETag"], found["TagCount"]) == (b"content", etag, 1)
    assert base64.b64decode(found["ChecksumCRC32"]) == zlib.crc32(b"content").to_bytes(4)
    assert found["ResponseMetadata"]["HTTPHeaders"]["content-security-policy"].startswith("sandbox")

    through_rest = primary.http.get(f"blobs/{bucket}/a/b")
    assert (through_rest.content, through_rest.headers["geoblob-meta-a_b"]) == (b"content", "1  2")
    assert through_rest.headers["etag"] == f'"{hashlib.sha256(b"content").hexdigest()}"'
    client.delete_object(Bucket=bucket, Key="a/b")
    with refused(404, "NoSuchKey"):
        read(client, bucket, "a/b")
    primary.client.restore(type, key="a/b")
    assert primary.client.checksum(type, "a/b").attributes["tags"] == {"k": "v w"}


def test_a_blob_is_an_object_with_an_opaque_etag(direct, primary, bucket, type):
    blob = primary.client.put(type, "key", b"content", metadata={"commit": "9f"})
    found = direct.get_object(Bucket=bucket, Key="key", ChecksumMode="ENABLED")
    assert (found["Body"].read(), found["ETag"], found["Metadata"]) == (
        b"content",
        f'"{blob.sha256[:32]}-1"',
        blob.metadata,
    )
    assert base64.b64decode(found["ChecksumSHA256"]).hex() == blob.sha256


def test_any_key_that_s3_allows(client, bucket):
    for key in ODD_KEYS:
        client.put_object(Bucket=bucket, Key=key, Body=key.encode())
        assert read(client, bucket, key) == key.encode()
    assert keys_in(client, bucket, PaginationConfig={"PageSize": 2}) == sorted(ODD_KEYS)
    with refused(400, "KeyTooLongError"):
        client.put_object(Bucket=bucket, Key="k" * 1025)
    with refused(400, "InvalidURI"):
        client.put_object(Bucket=bucket, Key="a\0")


def test_rest_lists_and_deletes_odd_keys_and_no_file_leaves_its_target(direct, pair, bucket, type, tmp_path):
    for key in (*ODD_KEYS, "dir/file"):
        direct.put_object(Bucket=bucket, Key=key, Body=b"" if key == "dir/" else b"1")
    direct.put_object(Bucket=bucket, Key="empty/")
    pair.settle()
    assert len(pair.assert_same_blobs(type)) == len(ODD_KEYS) + 2
    assert pair.primary.http.get(f"blobs/{type}/a//b").content == b"1"
    for key in ODD_KEYS:
        assert pair.primary.http.get(f"{pair.primary.url}/blob", params={"type": type, "key": key}).status_code == 200
    assert problem_of(pair.primary.http.put(f"blobs/{type}/a//b")) == (422, "invalid_key")

    assert pair.primary.run("pull", type, tmp_path / "in/pulled").returncode == 1
    assert set(tree(tmp_path)) == {
        f"in/pulled/{key}" for key in ("dir/file", "plus+ %2F?#&<é>", "line\nbreak\r", "\x01")
    }
    assert pair.primary.run_here("export", tmp_path / "out/exported", type).returncode == 1
    assert os.listdir(tmp_path / "out") == ["exported"]
    assert len(tree(tmp_path / "out/exported/BY-ID")) == 5
    assert len((tmp_path / "out/exported/SHA256SUMS").read_bytes().splitlines()) == len(ODD_KEYS)
    assert (tmp_path / "in/pulled/empty").is_dir() and (tmp_path / f"out/exported/{type}/empty").is_dir()

    assert pair.primary.client.delete_prefix(type, "") == len(ODD_KEYS) + 2


def test_ranges_and_overrides(client, bucket):
    client.put_object(Bucket=bucket, Key="key", Body=(content := os.urandom(3 * MIB)))
    assert read(client, bucket, "key", Range="bytes=5-2000000") == content[5:2000001]
    assert read(client, bucket, "key", Range="bytes=-7") == content[-7:]
    assert read(client, bucket, "key", PartNumber=1) == content
    with refused(416, "InvalidRange"):
        read(client, bucket, "key", Range=f"bytes={3 * MIB}-")
    found = client.head_object(Bucket=bucket, Key="key", ResponseContentType="a/b", ResponseContentDisposition="inline")
    assert (found["ContentType"], found["ContentDisposition"], found["ContentLength"]) == ("a/b", "inline", 3 * MIB)
    with refused(400, "InvalidArgument"):
        read(client, bucket, "key", ResponseContentType="a\r\nSet-Cookie: b")


def test_conditional_reads(client, bucket):
    etag = client.put_object(Bucket=bucket, Key="key", Body=b"1")["ETag"]
    modified = client.head_object(Bucket=bucket, Key="key")["LastModified"]
    earlier = modified - timedelta(seconds=1)
    for condition in (
        {"IfMatch": etag},
        {"IfNoneMatch": "other"},
        {"IfModifiedSince": earlier},
        {"IfUnmodifiedSince": modified},
    ):
        assert read(client, bucket, "key", **condition) == b"1"
    for condition in ({"IfNoneMatch": etag.strip('"')}, {"IfModifiedSince": modified}):
        with refused(304):
            read(client, bucket, "key", **condition)
    for condition in ({"IfMatch": "other"}, {"IfUnmodifiedSince": earlier}):
        with refused(412, "PreconditionFailed"):
            read(client, bucket, "key", **condition)


def test_conditional_writes(client, bucket):
    place = {"Bucket": bucket, "Key": "lock"}
    with refused(404, "NoSuchKey"):
        client.put_object(**place, IfMatch="*")
    etag = client.put_object(**place, Body=b"1", IfNoneMatch="*")["ETag"]
    for condition in ({"IfNoneMatch": "*"}, {"IfMatch": "other"}):
        with refused(412, "PreconditionFailed"):
            client.put_object(**place, Body=os.urandom(MIB), **condition)
    client.put_object(**place, Body=b"2", IfMatch=etag)
    with refused(412, "PreconditionFailed"):
        client.delete_object(**place, IfMatch=etag)
    assert read(client, bucket, "lock") == b"2"


@pytest.mark.parametrize("algorithm", ["CRC32", "CRC32C", "CRC64NVME", "SHA1", "SHA256"])
def test_each_checksum_is_checked_and_kept(direct, bucket, algorithm):
    name = f"Checksum{algorithm}"
    value = direct.put_object(Bucket=bucket, Key="key", Body=b"right", ChecksumAlgorithm=algorithm)[name]
    with refused(400, "BadDigest"):
        direct.put_object(Bucket=bucket, Key="key", Body=b"wrong", **{name: value})
    found = direct.get_object_attributes(Bucket=bucket, Key="key", ObjectAttributes=["Checksum", "ObjectSize"])
    assert (found["Checksum"][name], found["ObjectSize"], "ETag" in found) == (value, 5, False)
    assert read(direct, bucket, "key") == b"right"


def test_tags_change_nothing_else(client, bucket):
    place, tags = {"Bucket": bucket, "Key": "key"}, [{"Key": "<a>", "Value": "&é"}, {"Key": "b", "Value": ""}]
    client.put_object(**place, Body=b"1")
    before = client.list_objects_v2(Bucket=bucket)["Contents"]
    client.put_object_tagging(**place, Tagging={"TagSet": tags})
    with refused(400, "InvalidTag"):
        client.put_object_tagging(**place, Tagging={"TagSet": [{"Key": str(n), "Value": ""} for n in range(11)]})
    assert client.get_object_tagging(**place)["TagSet"] == tags
    assert client.list_objects_v2(Bucket=bucket)["Contents"] == before
    client.delete_object_tagging(**place)
    assert client.get_object_tagging(**place)["TagSet"] == []


def test_deleting_many(client, bucket):
    etags = {key: client.put_object(Bucket=bucket, Key=key, Body=key)["ETag"] for key in (" a&b ", "c", "d", "e")}
    named = [{"Key": " a&b "}, {"Key": "absent"}, {"Key": "c", "ETag": etags["c"]}, {"Key": "d", "ETag": etags["c"]}]
    answer = client.delete_objects(Bucket=bucket, Delete={"Objects": [*named, {"Key": "e", "VersionId": "7"}]})
    assert [each["Key"] for each in answer["Deleted"]] == [" a&b ", "absent", "c"]
    assert [each["Code"] for each in answer["Errors"]] == ["PreconditionFailed", "NoSuchVersion"]
    with refused(400, "MalformedXML"):
        client.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": "d"}] * 1001})
    assert keys_in(client, bucket) == ["d", "e"]


@pytest.mark.parametrize("version", ["s3", "s3v4"])
def test_presigned_urls(site, keys, connect, bucket, version):
    client, place = connect(site, keys, signature_version=version), {"Bucket": bucket, "Key": "a b+é/~"}
    url = client.generate_presigned_url("put_object", place)
    assert httpx.put(url, content=b"1", trust_env=False).status_code == 200
    url = client.generate_presigned_url(
        "get_object", place | {"ResponseContentDisposition": 'attachment; filename="é"'}
    )
    answer = httpx.get(url, trust_env=False)
    assert (answer.content, answer.headers["content-disposition"]) == (b"1", 'attachment; filename="é"')
    for method, changed in (("DELETE", url), ("GET", url.replace("attachment", "inline")), ("GET", f"{url}&tagging")):
        assert httpx.request(method, changed, trust_env=False).status_code == 403


def test_a_damaged_object_is_never_downloaded_whole(sites, connect):
    site = sites.new("primary").start()
    client = connect(site, site.client.add_token("app", "write", s3=True))
    for key, size in (("small", 10), ("large", 3 * MIB)):
        client.put_object(Bucket="upload", Key=key, Body=os.urandom(size))
        site.client.wait_until_verified(30)
        flip_a_byte(site.file_of(site.client.checksum("upload", key)))
    with refused(503, "ServiceUnavailable"):
        read(client, "upload", "small")
    with pytest.raises(httpx.RemoteProtocolError):
        httpx.get(client.generate_presigned_url("get_object", {"Bucket": "upload", "Key": "large"}), trust_env=False)
