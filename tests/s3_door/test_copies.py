import os

import pytest

from tests.support.buckets import S3
from tests.support.damage import flip_a_byte
from tests.support.machine import write_tree
from tests.support.s3_clients import MIB, keys_in, new_keys, read, refused
from tests.support.waiting import eventually

LARGE = os.urandom(6 * MIB)


def copy_in_parts(client, bucket, source, key, ranges):
    upload = {
        "Bucket": bucket,
        "Key": key,
        "UploadId": client.create_multipart_upload(Bucket=bucket, Key=key)["UploadId"],
    }
    parts = []
    for number, (start, stop) in enumerate(ranges, 1):
        part = {
            "PartNumber": number,
            "CopySource": f"{bucket}/{source}",
            "CopySourceRange": f"bytes={start}-{stop - 1}",
        }
        parts.append(
            {"PartNumber": number, "ETag": client.upload_part_copy(**upload, **part)["CopyPartResult"]["ETag"]}
        )
    client.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})


def test_a_copy_keeps_or_replaces_its_description(client, bucket):
    source = {"Bucket": bucket, "Key": "a b+%é?"}
    etag = client.put_object(**source, Body=b"1", ContentType="a/b", Metadata={"a": "1"}, Tagging="t=1")["ETag"]

    def copied(key, **how):
        client.copy_object(Bucket=bucket, Key=key, CopySource=source, **how)
        found = client.get_object(Bucket=bucket, Key=key)
        assert (found["Body"].read(), found["ETag"]) == (b"1", etag)
        return found["ContentType"], found["Metadata"], found.get("TagCount", 0)

    assert copied("kept", Metadata={"b": "2"}, ChecksumAlgorithm="SHA1") == ("a/b", {"a": "1"}, 1)
    assert "ChecksumSHA1" in client.head_object(Bucket=bucket, Key="kept", ChecksumMode="ENABLED")
    with refused(400, "InvalidRequest"):
        copied(source["Key"])
    for condition in ({"CopySourceIfMatch": "other"}, {"CopySourceIfNoneMatch": etag}, {"IfNoneMatch": "*"}):
        with refused(412, "PreconditionFailed"):
            copied("kept", **condition)
    replacing = {"MetadataDirective": "REPLACE", "TaggingDirective": "REPLACE", "ContentType": "c/d"}
    assert copied(source["Key"], **replacing) == ("c/d", {}, 0)


@pytest.mark.long
@pytest.mark.parametrize("store_kind", ["folder", S3])
def test_a_copy_moves_no_bytes_and_outlives_its_source(sites, connect, store_kind):
    primary, secondary = pair = sites.pair(trash_retention=0.5)
    client, sources = connect(primary, new_keys(primary)), {"small": b"small", "large": LARGE}
    for key, content in sources.items():
        client.put_object(Bucket="upload", Key=key, Body=content)
    pair.settle()
    for key in sources:
        client.copy_object(Bucket="upload", Key=f"{key}-copy", CopySource=f"upload/{key}")
    copy_in_parts(client, "upload", "large", "in-parts", [(0, 5 * MIB), (5 * MIB, 6 * MIB)])
    pair.settle()
    assert secondary.status()["downloaded_bytes"] == sum(map(len, sources.values()))
    if store_kind == "folder":
        assert [len({path.stat().st_ino for path in site.blob_files()}) for site in pair] == [2, 2]

    client.delete_objects(Bucket="upload", Delete={"Objects": [{"Key": key} for key in sources]})
    for site in pair:
        eventually(lambda site=site: len(site.blob_files()) == 3)
        assert site.contents() == {"small-copy": b"small", "large-copy": LARGE, "in-parts": LARGE}


def test_ranges_of_a_source(client, bucket):
    client.put_object(Bucket=bucket, Key="source", Body=LARGE)
    copy_in_parts(client, bucket, "source", "key", [(MIB, 6 * MIB), (0, MIB)])
    assert read(client, bucket, "key") == LARGE[MIB:] + LARGE[:MIB]
    with refused(416, "InvalidRange"):
        copy_in_parts(client, bucket, "source", "key", [(0, 6 * MIB + 1)])


@pytest.mark.long
def test_damage_to_a_source_is_never_copied_for_good(sites, connect):
    primary, secondary = pair = sites.pair()
    client = connect(primary, new_keys(primary))
    for key in "abc":
        client.put_object(Bucket="upload", Key=key, Body=key * 10)
    pair.settle()
    for site, key in ((primary, "a"), (secondary, "b"), (primary, "c")):
        flip_a_byte(site.file_of(site.client.checksum("upload", key)))
    for key in "ab":
        client.copy_object(Bucket="upload", Key=f"{key}-copy", CopySource=f"upload/{key}")
    with refused(503, "ServiceUnavailable"):
        copy_in_parts(client, "upload", "c", "range", [(5, 10)])
    assert "range" not in keys_in(client, "upload")
    pair.settle()
    for site in pair:
        assert [site.client.get("upload", f"{key}-copy", local=True) for key in "ab"] == [b"a" * 10, b"b" * 10]


def test_a_copy_of_a_hard_link_is_a_file_of_its_own(primary, direct, bucket, type, tmp_path):
    (write_tree(tmp_path, {"a": b"1"}) / "b").hardlink_to(tmp_path / "a")
    assert primary.run("push", "-a", tmp_path, type).returncode == 0
    direct.copy_object(Bucket=bucket, Key="c", CopySource=f"{bucket}/b")
    files = [primary.http.get(f"stat/{type}/{key}").json()["attributes"]["file"] for key in "bc"]
    assert [file.get("same_as") for file in files] == ["a", None]
