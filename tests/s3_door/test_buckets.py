import secrets

import httpx
import pytest

from tests.support.s3_clients import error_of, keys_in, new_keys, read, refused, send, signed, upload_parts
from tests.support.sites import problem_of
from tests.support.waiting import eventually


def test_a_bucket_is_a_type(client, pair):
    bucket = f"9.new-{secrets.token_hex(4)}"
    type = bucket.replace("-", "_")
    for _ in range(2):
        client.create_bucket(Bucket=bucket)
    assert bucket in [each["Name"] for each in client.list_buckets()["Buckets"]]
    pair.primary.client.put(bucket, "key", b"1")
    assert pair.primary.client.get(type, "key") == b"1"
    with refused(409, "BucketNotEmpty"):
        client.delete_bucket(Bucket=bucket)

    client.delete_object(Bucket=bucket, Key="key")
    upload_parts(client, bucket, "unfinished", [b"1"])
    client.delete_bucket(Bucket=bucket)
    with refused(404):
        client.head_bucket(Bucket=bucket)
    for attempt in (client.get_object, client.put_object, client.delete_object):
        with refused(404, "NoSuchBucket"):
            attempt(Bucket=bucket, Key="key")
    assert problem_of(pair.primary.http.put(f"blobs/{type}/key")) == (404, "unknown_type")
    pair.settle()
    assert all(type not in site.status()["types"] for site in pair)

    client.create_bucket(Bucket=bucket)
    assert "Uploads" not in client.list_multipart_uploads(Bucket=bucket)
    pair.primary.client.restore(type, key="key")
    pair.settle()
    assert pair.secondary.contents(type) == {"key": b"1"}


@pytest.mark.parametrize("name", ["ab", "Upper", "end-", "a..b", "10.0.0.1", "x" * 64])
def test_bad_names(direct, name):
    with refused(400, "InvalidBucketName"):
        direct.create_bucket(Bucket=name)


def test_buckets_are_listed_in_pages(direct):
    names = [each["Name"] for each in direct.list_buckets()["Buckets"]]
    pages = direct.get_paginator("list_buckets").paginate(PaginationConfig={"PageSize": 3})
    assert [each["Name"] for page in pages for each in page["Buckets"]] == names == sorted(names)
    assert "job-artifact" in names


def test_settings(client, bucket):
    assert client.get_bucket_location(Bucket=bucket)["LocationConstraint"] is None
    assert "Status" not in client.get_bucket_versioning(Bucket=bucket)
    assert [grant["Permission"] for grant in client.get_bucket_acl(Bucket=bucket)["Grants"]] == ["FULL_CONTROL"]
    client.put_bucket_tagging(Bucket=bucket, Tagging={"TagSet": (tags := [{"Key": "team", "Value": "a"}])})
    assert client.get_bucket_tagging(Bucket=bucket)["TagSet"] == tags
    client.delete_bucket_tagging(Bucket=bucket)
    with refused(404, "NoSuchTagSet"):
        client.get_bucket_tagging(Bucket=bucket)


def test_cors(client, site, bucket):
    def preflight(origin, method="PUT"):
        asked = {
            "Origin": origin,
            "Access-Control-Request-Method": method,
            "Access-Control-Request-Headers": "X-Amz-Meta-A",
        }
        return httpx.options(f"{site.url}/{bucket}/key", headers=asked, trust_env=False)

    rule = {"AllowedOrigins": ["https://*.example"], "AllowedMethods": ["PUT"], "AllowedHeaders": ["x-amz-*"]}
    client.put_bucket_cors(Bucket=bucket, CORSConfiguration={"CORSRules": [rule := rule | {"ExposeHeaders": ["ETag"]}]})
    assert client.get_bucket_cors(Bucket=bucket)["CORSRules"] == [rule]
    assert preflight("https://app.example").headers["access-control-allow-headers"] == "x-amz-meta-a"
    assert (
        error_of(preflight("https://app.example.org"))
        == error_of(preflight("https://a.example", "GET"))
        == (403, "AccessForbidden")
    )
    url = client.generate_presigned_url("put_object", {"Bucket": bucket, "Key": "key"})
    allowed = httpx.put(url, content=b"1", headers={"Origin": "https://app.example"}, trust_env=False).headers
    assert (allowed["access-control-allow-origin"], allowed["access-control-expose-headers"]) == (
        "https://app.example",
        "ETag",
    )
    client.delete_bucket_cors(Bucket=bucket)
    assert preflight("https://app.example").status_code == 403


def test_what_is_not_implemented_is_refused_and_changes_nothing(direct, primary, keys, bucket):
    direct.put_object(Bucket=bucket, Key="key", Body=b"1", ACL="private")
    for asked in (
        {"ServerSideEncryption": "AES256"},
        {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": "k" * 32},
        {"ACL": "public-read"},
        {"GrantRead": "id=other"},
        {"WebsiteRedirectLocation": "/other"},
    ):
        with refused(501, "NotImplemented"):
            direct.put_object(Bucket=bucket, Key="key", Body=b"2", **asked)
    with refused(501, "NotImplemented"):
        direct.put_bucket_policy(Bucket=bucket, Policy="{}")
    with refused(400, "InvalidRequest"):
        direct.put_object(Bucket=bucket, Key="key", Body=b"2", ObjectLockLegalHoldStatus="ON")
    with refused(409, "InvalidBucketState"):
        direct.create_bucket(Bucket=bucket, ObjectLockEnabledForBucket=True)
    with refused(403, "AccessDenied"):
        direct.delete_object(Bucket=bucket, Key="key", ExpectedBucketOwner="other")
    for method in ("PUT", "DELETE"):
        assert error_of(send(signed(keys, method, f"{primary.url}/{bucket}/key?invented="))) == (501, "NotImplemented")
    assert read(direct, bucket, "key") == b"1"


def test_a_signature_decides_whose_request_it_is(direct, primary):
    for bucket, key in (("api", "v1/status"), ("static", "dashboard/style.css")):
        direct.create_bucket(Bucket=bucket)
        direct.put_object(Bucket=bucket, Key=key, Body=b"object")
        assert read(direct, bucket, key) == b"object"
    assert primary.status()["role"] == "primary"
    assert error_of(httpx.get(f"{primary.url}/upload/key", trust_env=False)) == (403, "AccessDenied")
    assert problem_of(httpx.get(f"{primary.url}/metrics", trust_env=False)) == (401, "unauthorized")
    assert 'route="s3_PutObject",status="200"' in primary.http.get(f"{primary.url}/metrics").text


@pytest.mark.parametrize("version", ["s3", "s3v4"])
def test_a_bucket_in_the_host_name(sites, connect, version):
    pair = sites.unstarted_pair()
    primary, secondary = (
        pair.primary.start(),
        pair.secondary.start("--s3-domain", "S3.Example.", "--public-url", "http://own.s3.example"),
    )
    keys = new_keys(primary)
    eventually(lambda: secondary.status()["in_sync"])
    signer = connect("http://s3.example", keys, s3={"addressing_style": "virtual"}, signature_version=version)
    url = httpx.URL(signer.generate_presigned_url("put_object", {"Bucket": "job-artifact", "Key": "docs"}))
    address = secondary.url + url.raw_path.decode()
    assert url.host == "job-artifact.s3.example"
    assert httpx.put(address, content=b"1", headers={"Host": url.host}, trust_env=False).status_code == 200
    assert keys_in(connect(secondary, keys), "job-artifact") == ["docs"]
    assert secondary.http.get("status", headers={"Host": "other.s3.example"}).is_success
    assert httpx.get(f"{secondary.url}/healthz", headers={"Host": "own.s3.example"}, trust_env=False).is_success


@pytest.mark.long
def test_removed_buckets_leave_no_row_and_a_thousand_is_the_limit(sites, connect):
    primary, secondary = pair = sites.pair(poll_interval=0.05)
    client = connect(primary, new_keys(primary))
    client.create_bucket(Bucket="passing")
    eventually(lambda: "passing" in secondary.status()["types"])
    client.delete_bucket(Bucket="passing")
    eventually(lambda: not any(site.sql("SELECT FROM blob_types WHERE name = 'passing'") for site in pair))

    primary.sql("INSERT INTO blob_types (name) SELECT lpad(n::text, 63, 'x') FROM generate_series(1, 995) n")
    client.create_bucket(Bucket="last")
    with refused(400, "TooManyBuckets"):
        client.create_bucket(Bucket="one-more")
    eventually(lambda: len(primary.status()["secondaries"][0]["types"]) == 1000)


def test_a_private_bucket_says_that_it_has_no_policy(client, bucket):
    with refused(404, "NoSuchBucketPolicy"):
        client.get_bucket_policy(Bucket=bucket)
